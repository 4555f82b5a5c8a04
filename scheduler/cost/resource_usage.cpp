#include "scheduler/cost/resource_usage.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <utility>

#include "scheduler/cost/access_costs.h"
#include "scheduler/cost/products.h"
#include "scheduler/hardware.h"
#include "scheduler/tiling/collectives.h"
#include "scheduler/tiling/exchanges.h"
#include "scheduler/tiling/sorts.h"

namespace fusewright {
namespace {

// A cluster lies within one GPC of 16 or 18 multiprocessors, and large clusters leave some of those idle.
constexpr double kClusterPacking = 0.9;

// Registers, from what ptxas reports for sm_90.
constexpr double kBaseRegisters = 16;
constexpr double kWorkingRegisters = 8;  // one vector, unpacked
constexpr double kLoopRegisters = 6;
constexpr double kRegisterMargin = 1.15;
constexpr double kMinRegisterLimit = 40;  // occupancy is computed for at least this many per thread

// Instructions, from the SASS.
constexpr double kPassInstructions = 12;
constexpr double kPhaseInstructions = 10;
constexpr double kStageInstructions = 6;  // of a sort's stage between threads, apart from its keys
// Comparisons and selections issue at half the rate of additions.
constexpr double kIntegerIssueSlots = 2;

class UsageCounter {
 public:
  UsageCounter(const CostContext& context, Tile& tile)
      : domain_(context.domain),
        device_(context.device),
        context_(context),
        tile_(tile),
        accesses_(context, tile, usage_) {}

  std::optional<ResourceUsage> run(const ShouldPrune& should_prune) {
    if (tile_.staged.any()) {
      shared_bytes_ = accesses_.staging_bytes();
      if (shared_bytes_ == 0 || shared_bytes_ > kMaxSharedBytes) return std::nullopt;
    }
    if (!plan_sorts() || !can_exchange() || !compute_occupancy()) return std::nullopt;
    size_serial_grid();
    if (tile_.blocks() > INT32_MAX) return std::nullopt;
    usage_.blocks = static_cast<double>(tile_.blocks());
    usage_.warps = static_cast<double>(tile_.threads()) / kWarpSize;
    usage_.cluster = tile_.cluster();
    usage_.resident = tile_.resident_blocks;
    if (should_prune && should_prune(usage_lower_bound())) return std::nullopt;
    for (const PassSummary& pass : context_.passes) add_pass(pass);
    shared_bytes_ += accesses_.own_shared_bytes();
    if (shared_bytes_ > kMaxSharedBytes) return std::nullopt;
    tile_.shared_bytes = static_cast<int>(shared_bytes_);
    return usage_;
  }

 private:
  // False if the tile cannot run the sorts.
  bool plan_sorts() {
    for (const PassSummary& pass : context_.passes) {
      for (const InstructionId id : pass.running_top_ks) {
        if (!suits_running_top_k(domain_.instructions[id], tile_)) return false;
      }
      for (const InstructionId id : pass.sorts) {
        const Instruction& sort = domain_.instructions[id];
        const std::optional<SortPlan> plan = plan_sort(domain_, sort, tile_);
        if (!plan) return false;
        shared_bytes_ += int64_t{plan->buffer} * size_of(sort.dtype) + int64_t{plan->scratch} * 4;
        sorts_.emplace(id, *plan);
      }
    }
    return shared_bytes_ <= kMaxSharedBytes;
  }

  bool can_exchange() const {
    return std::ranges::all_of(context_.passes, [&](const PassSummary& pass) {
      return std::ranges::all_of(pass.exchanges, [&](InstructionId id) {
        return route_exchange(domain_.instructions[id], tile_).has_value();
      });
    });
  }

  // The total for one thread.
  double sum(const PerElement& amounts) const {
    double total = 0;
    for (DimSet dims = 0; dims <= domain_.all_dims(); ++dims)
      total += amounts.at(dims) * accesses_.elements_along(dims);
    return total;
  }

  double registers() const {
    double peak = 0;
    for (const PassSummary& pass : context_.passes) {
      double live = sum(pass.registers);
      for (const InstructionId id : pass.sorts) live += sorts_.at(id).registers;
      for (const InstructionId id : pass.live_loads) live += accesses_.load_registers(id);
      for (const InstructionId id : pass.prefetched)
        live += std::holds_alternative<Staging>(accesses_.strategy_of(id)) ? 0 : accesses_.load_registers(id);
      peak = std::max(peak, live);
    }
    return kBaseRegisters + peak + std::min(accesses_.elements_along(domain_.all_dims()), kWorkingRegisters) +
           (tile_.serial >= 0 ? kLoopRegisters : 0);
  }

  int blocks_that_fit(double registers) const {
    const int threads = tile_.threads();
    const int allocated =
        kRegisterGranularity * static_cast<int>(std::ceil(registers / kRegisterGranularity));
    const int by_registers = kRegistersPerMultiprocessor / (threads * allocated);
    const auto by_shared_memory =
        static_cast<int>(device_.shared_bytes_per_multiprocessor / (shared_bytes_ + kReservedSharedBytes));
    return std::min({by_registers, by_shared_memory, device_.threads_per_multiprocessor / threads,
                     device_.blocks_per_multiprocessor});
  }

  // The register estimate gets a margin, since a spill costs more than one more resident block gains.
  bool compute_occupancy() {
    double needed = registers() * kRegisterMargin;
    // With one element per thread, the compiler can always free registers by loading later.
    if (accesses_.elements_along(domain_.all_dims()) == 1)
      needed = std::min<double>(needed, device_.max_registers_per_thread);
    if (context_.may_spill)
      needed = std::min<double>({needed, static_cast<double>(device_.max_registers_per_thread),
                                 static_cast<double>(kRegistersPerMultiprocessor) / tile_.threads()});
    if (needed > device_.max_registers_per_thread) return false;
    tile_.resident_blocks = blocks_that_fit(std::max(needed, kMinRegisterLimit));
    const int cluster = tile_.cluster();
    const double usable =
        device_.multiprocessors * tile_.resident_blocks * (cluster > 2 ? kClusterPacking : 1);
    usage_.capacity = std::floor(usable / cluster) * cluster;
    return tile_.resident_blocks > 0 && usage_.capacity > 0;
  }

  // A serial loop that is split over the grid gets at most one wave of evenly loaded blocks.
  void size_serial_grid() {
    if (tile_.serial < 0) return;
    Split& split = tile_.splits[tile_.serial];
    const int64_t iterations =
        ceil_div(domain_.extents[tile_.serial] / split.vector * split.vector, split.per_iteration());
    if (split.grid > 1 && !(context_.has_fixed_split && tile_.serial == 0)) {
      const int64_t wanted = std::exchange(split.grid, 1);
      const int64_t room = std::min(static_cast<int64_t>(usage_.capacity), wanted) / tile_.blocks();
      split.grid = ceil_div(iterations, ceil_div(iterations, std::max<int64_t>(room, 1)));
    }
    usage_.iterations = static_cast<double>(ceil_div(iterations, split.grid));
  }

  double repeats_of(const PassSummary& pass) const { return pass.loop >= 0 ? usage_.iterations : 1; }

  void add_trips(ResourceUsage& usage, const PassSummary& pass) const {
    (pass.reaches_dram ? usage.dram_trips : usage.cache_trips) += repeats_of(pass) * pass.round_trips;
    if (tile_.prefetched.any() && pass.loop >= 0 && pass.reaches_dram)
      usage.prefetched_trips += repeats_of(pass);
  }

  // Only the counts that are quick to compute.
  ResourceUsage usage_lower_bound() const {
    ResourceUsage bound = usage_;
    for (const PassSummary& pass : context_.passes) {
      double requests = 0;
      for (const InstructionId id : pass.accesses) {
        const AccessPattern& pattern = context_.patterns[id];
        if (!pattern.patch && tile_.staged.none())
          requests += accesses_.elements_of(id) / pattern.per_request;
      }
      const double instructions = sum(pass.instructions) + kPassInstructions + requests;
      bound.instructions += repeats_of(pass) * instructions;
      bound.code_size += instructions;
      bound.requests += repeats_of(pass) * requests;
      add_trips(bound, pass);
    }
    return bound;
  }

  void add_pass(const PassSummary& pass) {
    repeats_ = repeats_of(pass);
    add_instructions(sum(pass.instructions) * peeling_factor() + kPassInstructions);
    accesses_.add_pass(pass, repeats_);
    // Each iteration takes over the registers that the one before has filled.
    for (const InstructionId id : pass.accesses) {
      if (std::ranges::count(pass.prefetched, id) > 0 &&
          !std::holds_alternative<Staging>(accesses_.strategy_of(id)))
        add_instructions(accesses_.load_registers(id));
    }
    add_trips(usage_, pass);
    add_collectives(pass);
    for (const InstructionId id : pass.sorts) add_sort(sorts_.at(id));
    for (const InstructionId id : pass.exchanges) {
      const std::optional<ExchangeRoute> route = route_exchange(domain_.instructions[id], tile_);
      if (!route || route->level != ExchangeRoute::Level::Lane) continue;
      const double shuffles = accesses_.elements_along(domain_.instructions[id].dims);
      add_instructions(shuffles);
      usage_.lines += repeats_ * shuffles;
    }
  }

  // A peeled prologue and tail add one element per thread.
  double peeling_factor() const { return tile_.peels ? 1 + 1.0 / tile_.splits[0].per_thread() : 1; }

  void add_instructions(double count) {
    usage_.instructions += repeats_ * count;
    usage_.code_size += count;
  }

  // The collectives of one pass overlap their shuffles, and share their barriers.
  void add_collectives(const PassSummary& pass) {
    double longest_chain = 0;
    bool syncs_block = false;
    bool syncs_cluster = false;
    for (const InstructionId id : pass.collectives) {
      const Instruction& instruction = domain_.instructions[id];
      const Collective collective = plan_collective(instruction, tile_);
      double shuffles = std::popcount(collective.lane_mask);
      double accesses = 0;
      for (int number = 0; number < collective.phase_count; ++number) {
        const SharedPhase& phase = collective.phases.at(number);
        shuffles += phase.shuffles;
        accesses += phase.reads + 1;
        (phase.cluster > 1 ? syncs_cluster : syncs_block) = true;
        shared_bytes_ += int64_t{phase.elements} * collective.values *
                         size_of(shared_type(instruction.dtype)) * (pass.loop >= 0 ? 2 : 1);
      }
      add_instructions(2 * (shuffles + accesses) * collective.values +
                       kPhaseInstructions * collective.phase_count);
      usage_.collective_ops += repeats_ * (shuffles + accesses) * collective.values;
      longest_chain = std::max(longest_chain, shuffles);
    }
    usage_.dependent_shuffles += repeats_ * longest_chain;
    usage_.block_barriers += syncs_block ? repeats_ : 0;
    usage_.cluster_barriers += syncs_cluster ? repeats_ : 0;
  }

  void add_sort(const SortPlan& plan) {
    const SortWork& work = plan.work;
    const double rows = repeats_ * plan.rows;
    usage_.instructions += rows * (kIntegerIssueSlots * work.arithmetic + kStageInstructions * work.stages);
    usage_.code_size += plan.rows * work.code;
    usage_.lines += rows * work.transactions;
    usage_.dependent_shuffles += rows * work.dependent_steps;
    usage_.block_barriers += rows * work.block_barriers;
    usage_.cluster_barriers += rows * work.cluster_barriers;
  }

  const Domain& domain_;
  const Device& device_;
  const CostContext& context_;
  Tile& tile_;
  ResourceUsage usage_;
  AccessCosts accesses_;
  std::map<InstructionId, SortPlan> sorts_;
  double repeats_ = 1;  // how often the current pass runs
  int64_t shared_bytes_ = 0;
};

}  // namespace

std::optional<ResourceUsage> count_usage(const CostContext& context, Tile& tile,
                                         const ShouldPrune& should_prune) {
  return UsageCounter(context, tile).run(should_prune);
}

std::optional<ResourceUsage> usage_of(const Domain& domain, Tile tile, const Device& device) {
  if (const TensorCoreTile& cores = tile.tensor_cores; cores.is_used()) {
    return count_product_usage(domain, device, {domain, cores.fragment}, tile);
  }
  if (tile.serial >= 0 && tile.splits[tile.serial].grid > 1) tile.splits[tile.serial].grid = tile.blocks();
  const std::vector<AccessPattern> patterns = access_patterns(domain, tile);
  return count_usage(
      {domain, device, without_redundant_values(summarize_passes(domain, tile), domain, patterns), patterns},
      tile);
}

}  // namespace fusewright
