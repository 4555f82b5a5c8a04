#include "scheduler/cost/resource_usage.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "scheduler/hardware.h"
#include "scheduler/tiling/collectives.h"

namespace fusewright {
namespace {

// An H100's L2 has two halves, which may each hold a copy of the same data.
constexpr double kUsableL2 = 0.5;
// A cluster lies within one group of 16 or 18 multiprocessors, and large ones leave some idle.
constexpr double kClusterPacking = 0.9;

// Registers, from what ptxas reports for sm_90.
constexpr double kBaseRegisters = 16;
constexpr double kWorkingRegisters = 8;  // one vector, unpacked
constexpr double kLoopRegisters = 6;
constexpr double kScalarLoadRegisters = 1.25;
constexpr double kRegisterMargin = 1.15;
constexpr double kMinRegisterLimit = 40;

// Instructions, from the SASS.
constexpr double kPassInstructions = 12;
constexpr double kPhaseInstructions = 10;
constexpr double kChunkInstructions = 10;
constexpr double kMisalignedRunInstructions = 8;
constexpr double kRunInstructions = 20;  // to find a chunk's run, where there are several
constexpr double kPartialChunkInstructions = 50;

// A warp's chunks lie in four lines of the L1 cache, and as many of shared memory.
constexpr double kLinesPerChunk = 8;
// The latency of a shared-memory request, relative to a global one.
constexpr double kSharedRequest = 0.25;

class UsageCounter {
 public:
  UsageCounter(const CostContext& context, Tile& tile)
      : domain_(context.domain), device_(context.device), context_(context), tile_(tile) {
    elements_[0] = 1;
    int lanes_left = kWarpSize;
    for (int d = 0; d < domain_.rank(); ++d) {
      const Split& split = tile.splits[d];
      for (DimSet dims = 0; dims < dim_bit(d); ++dims) {
        elements_.at(dims | dim_bit(d)) = elements_.at(dims) * split.per_thread();
      }
      warp_lanes_.at(d) = std::min(lanes_left, split.threads);
      lanes_left /= warp_lanes_.at(d);
    }
  }

  std::optional<ResourceUsage> run(const ShouldPrune& should_prune) {
    if (tile_.uses_staging && !size_staging_buffer()) return std::nullopt;
    if (!compute_occupancy()) return std::nullopt;
    size_serial_grid();
    if (tile_.blocks() > INT32_MAX) return std::nullopt;
    usage_.blocks = static_cast<double>(tile_.blocks());
    usage_.warps = static_cast<double>(tile_.threads()) / kWarpSize;
    usage_.cluster = tile_.cluster();
    usage_.resident = tile_.resident_blocks;
    if (should_prune && should_prune(usage_lower_bound())) return std::nullopt;
    traffic_.resize(domain_.tensors.size());
    for (const PassSummary& pass : context_.passes) add_pass(pass);
    if (shared_bytes_ > kMaxSharedBytes) return std::nullopt;
    tile_.shared_bytes = static_cast<int>(shared_bytes_);
    return usage_;
  }

 private:
  struct Traffic {
    double read = 0;  // bytes already read that are still cached
    int last_loop = -1;
  };

  // The total for one thread.
  double sum(const PerElement& amounts) const {
    double total = 0;
    for (DimSet dims = 0; dims <= domain_.all_dims(); ++dims) total += amounts.at(dims) * elements_.at(dims);
    return total;
  }

  double elements_of(InstructionId access) const {
    return elements_.at(domain_.instructions[access].dims) / context_.shapes[access].broadcast_factor;
  }

  std::optional<Staging> staging_of(InstructionId access) const {
    if (!tile_.uses_staging) return std::nullopt;
    return plan_staging(domain_, tile_, domain_.instructions[access],
                        context_.shapes[access].contiguous_dims);
  }

  // Staged loads and stores reuse one buffer. Loads that are prefetched for the next iteration need their own
  // space. Returns false if nothing is staged, or if it does not fit.
  bool size_staging_buffer() {
    int64_t prefetched = 0;
    int loop = -1;
    for (const PassSummary& pass : context_.passes) {
      int64_t loaded = 0;
      int64_t stored = 0;
      for (const InstructionId id : pass.accesses) {
        if (const std::optional<Staging> staging = staging_of(id))
          (domain_.instructions[id].writes() ? stored : loaded) += int64_t{staging->chunks()} * kMaxAlignment;
      }
      if (std::exchange(loop, pass.loop) != pass.loop)
        prefetched = pass.loop >= 0 && tile_.prefetch ? std::exchange(loaded, 0) : 0;
      shared_bytes_ = std::max(shared_bytes_, prefetched + std::max(loaded, stored));
    }
    return shared_bytes_ > 0 && shared_bytes_ <= kMaxSharedBytes;
  }

  double load_registers(InstructionId id) const {
    const AccessShape& shape = context_.shapes[id];
    const double per_vector =
        std::max(1.0, shape.per_address * size_of(domain_.instructions[id].dtype) / 4.0);
    return elements_of(id) / shape.per_address * per_vector *
               (shape.per_request == 1 ? kScalarLoadRegisters : 1) +
           (tile_.peels ? 1 : 0);
  }

  double registers() const {
    double peak = 0;
    for (const PassSummary& pass : context_.passes) {
      double live = sum(pass.registers);
      for (const InstructionId id : pass.live_loads) live += load_registers(id);
      for (const InstructionId id : pass.prefetched) live += staging_of(id) ? 0 : load_registers(id);
      peak = std::max(peak, live);
    }
    return kBaseRegisters + peak + std::min(elements_.at(domain_.all_dims()), kWorkingRegisters) +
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
    if (elements_.at(domain_.all_dims()) == 1)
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
    if (tile_.prefetch && pass.loop >= 0 && pass.reaches_dram) usage.prefetched_trips += repeats_of(pass);
  }

  // Only the counts that are quick to compute.
  ResourceUsage usage_lower_bound() const {
    ResourceUsage bound = usage_;
    for (const PassSummary& pass : context_.passes) {
      double requests = 0;
      for (const InstructionId id : pass.accesses)
        requests += elements_of(id) / context_.shapes[id].per_request;
      if (tile_.uses_staging) requests = 0;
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
    if (pass.loop > loop_) start_loop(pass.loop);
    add_instructions(sum(pass.instructions) * peeling_factor() + kPassInstructions);
    stages_loads_ = stages_stores_ = false;
    for (const InstructionId id : pass.accesses) add_access(id);
    add_trips(usage_, pass);
    usage_.block_barriers +=
        repeats_ * ((stages_loads_ ? (pass.loop >= 0 ? 2 : 1) : 0) + (stages_stores_ ? 2 : 0));
    add_collectives(pass);
  }

  // A peeled prologue and tail add one element per thread.
  double peeling_factor() const { return tile_.peels ? 1 + 1.0 / tile_.splits[0].per_thread() : 1; }

  void add_instructions(double count) {
    usage_.instructions += repeats_ * count;
    usage_.code_size += count;
  }

  // A later loop rereads from L2, to the extent that what the resident blocks have read fits there.
  void start_loop(int loop) {
    loop_ = loop;
    double bytes = 0;
    for (const Traffic& traffic : traffic_) bytes += traffic.read;
    const double in_flight = bytes * std::min(1.0, usage_.capacity / usage_.blocks);
    const double hit_rate =
        std::min(1.0, kUsableL2 * static_cast<double>(device_.l2_bytes) / (in_flight + 1));
    for (Traffic& traffic : traffic_) traffic.read *= hit_rate;
  }

  void add_access(InstructionId id) {
    const Instruction& access = domain_.instructions[id];
    const std::optional<Staging> staging = staging_of(id);
    if (staging) {
      add_staged_requests(id, *staging);
    } else {
      add_requests(id);
    }
    const double size = size_of(access.dtype);
    double moved = elements_of(id) * size * repeats_ * usage_.blocks;
    for (int d = 0; d < domain_.rank(); ++d) moved *= contains(access.dims, d) ? tile_.splits[d].threads : 1;
    const double tensor_bytes = static_cast<double>(domain_.tensors[access.tensor].span) * size;
    // A second access to a tensor in the same loop hits L1, as does any read of a small tensor.
    const bool is_repeated = std::exchange(traffic_[access.tensor].last_loop, loop_) == loop_;
    if (access.writes() || (!is_repeated && tensor_bytes > kL1Bytes * device_.latency_scale))
      usage_.l2_bytes += moved;
    if (access.partial) {
      usage_.partial_bytes += static_cast<double>(partial_count(access, tile_)) * tensor_bytes;
    } else if (const double bytes = add_dram_bytes(id, tensor_bytes); staging) {
      add_runs(access, bytes, static_cast<double>(staging->run_bytes));
      if (access.writes() && !staging->aligned)
        add_partial_chunk_stores(bytes / static_cast<double>(staging->run_bytes), size);
    } else {
      add_uncoalesced(access, context_.shapes[id], bytes);
    }
  }

  void add_requests(InstructionId id) {
    const Instruction& access = domain_.instructions[id];
    const AccessShape& shape = context_.shapes[id];
    const double elements = elements_of(id);
    const double requests = elements / shape.per_request;
    double lines = 1;
    for (int d = 0; d < domain_.rank(); ++d) {
      if (!contains(access.dims, d)) continue;
      const double lanes = warp_lanes_.at(d);
      const auto vector_bytes = static_cast<double>(tile_.splits[d].vector * shape.stride_bytes);
      lines *= d == shape.fast_dim ? std::clamp(lanes * vector_bytes / kCacheLineBytes, 1.0, lanes) : lanes;
    }
    // Short rows that follow one another share their lines.
    if (const int d = shape.next_dim; d >= 0) {
      const auto gap =
          static_cast<double>(shape.stride_bytes * domain_.extents[shape.fast_dim] * tile_.splits[d].vector);
      lines *= std::clamp(gap / kCacheLineBytes, 1.0 / warp_lanes_.at(d), 1.0);
    }
    usage_.requests += repeats_ * requests;
    usage_.lines += repeats_ * requests * lines;
    const double repacking = shape.per_request < shape.per_address && size_of(access.dtype) < 4 ? 0.5 : 0;
    add_instructions(requests * (1 + repacking) + elements / shape.per_address * shape.address_instructions);
  }

  void add_staged_requests(InstructionId id, const Staging& staging) {
    const Instruction& access = domain_.instructions[id];
    const AccessShape& shape = context_.shapes[id];
    const int size = size_of(access.dtype);
    const int vector_bytes = shape.per_address * size;
    const bool shifts = !access.writes() && uses_shifted_load(shape.per_request * size, vector_bytes);
    const double vectors = elements_of(id) / shape.per_address;
    const double requests = vectors * (shifts ? vector_bytes / 4 + 1 : shape.per_address / shape.per_request);
    const auto chunks = static_cast<double>(ceil_div(staging.chunks(), tile_.threads()));
    const double run_lookup = staging.runs > 1 ? kRunInstructions : 0;
    const double partial_chunks = std::ceil(2.0 * staging.runs / kWarpSize) / usage_.warps;
    double own_runs = 1;
    for (int d = 0; d < domain_.rank(); ++d)
      own_runs *= contains(staging.apart, d) ? tile_.splits[d].per_thread() : 1;
    usage_.requests += repeats_ * (chunks + kSharedRequest * requests);
    const int transactions =
        bank_conflicts(tile_, access, shape.contiguous_dims, staging, shifts ? 4 : shape.per_request * size);
    usage_.lines += repeats_ * (chunks * kLinesPerChunk + requests * transactions);
    add_instructions(requests * (shifts ? 2 : 1.5) +
                     own_runs * (staging.aligned ? 1 : kMisalignedRunInstructions) +
                     (chunks + partial_chunks) * (kChunkInstructions + run_lookup) +
                     (access.writes() && !staging.aligned ? partial_chunks * kPartialChunkInstructions : 0));
    (access.writes() ? stages_stores_ : stages_loads_) = true;
  }

  double add_dram_bytes(InstructionId id, double tensor_bytes) {
    const Instruction& access = domain_.instructions[id];
    double bytes = context_.shapes[id].bytes;
    if (!access.writes()) {
      bytes = std::min(bytes, tensor_bytes - traffic_[access.tensor].read);
      traffic_[access.tensor].read += bytes;
    }
    (access.writes() ? usage_.bytes_written : usage_.bytes_read) += bytes;
    return bytes;
  }

  void add_runs(const Instruction& access, double bytes, double run) {
    // Along a single dimension, concurrent blocks access adjacent ranges, so DRAM sees one long run.
    if (std::has_single_bit(access.dims)) return;
    usage_.short_runs += bytes / run;
    usage_.burst_surplus += bytes * std::max(kDramBurstBytes / run - 1, 0.0);
  }

  // A misaligned run starts and ends with a partial chunk. Together they hold about one chunk of elements,
  // each stored by a request of its own.
  void add_partial_chunk_stores(double runs, double element_bytes) {
    usage_.split_sector_bytes += runs * 2 * kSectorBytes;
    usage_.l2_bytes += runs * kMaxAlignment / element_bytes * kSectorBytes;
  }

  // The penalties of an unstaged access: narrow requests, short runs and partly written sectors.
  void add_uncoalesced(const Instruction& access, const AccessShape& shape, double bytes) {
    if (shape.per_request * size_of(access.dtype) < kMaxAlignment) usage_.narrow_bytes += bytes;
    const int d = shape.fast_dim;
    if (d < 0) return;
    const Split& split = tile_.splits[d];
    const auto stride_bytes = static_cast<double>(shape.stride_bytes);
    auto run = stride_bytes * static_cast<double>(std::min(split.per_iteration(), domain_.extents[d]));
    if (split.per_iteration() >= domain_.extents[d] && shape.next_dim >= 0)
      run *= static_cast<double>(tile_.splits[shape.next_dim].per_iteration());
    add_runs(access, bytes, run);
    if (access.writes()) usage_.split_sector_bytes += bytes * split_sector_fraction(shape);
  }

  // The fraction of a store's bytes whose request fills only part of a sector.
  double split_sector_fraction(const AccessShape& shape) const {
    const int d = shape.fast_dim;
    const auto warp_bytes =
        static_cast<double>(warp_lanes_.at(d) * tile_.splits[d].vector * shape.stride_bytes);
    if (warp_bytes < kSectorBytes || shape.per_request < shape.per_address) return 1;
    // With an odd number of vectors per row, the requests of every other row start mid-sector.
    const bool straddles =
        shape.next_dim >= 0 && shape.stride_bytes * domain_.extents[d] % (2 * kMaxAlignment) == kMaxAlignment;
    return straddles ? 0.5 * kSectorBytes / warp_bytes : 0;
  }

  // The collectives of one pass overlap their shuffles, and share their barriers.
  void add_collectives(const PassSummary& pass) {
    double longest_chain = 0;
    bool syncs_block = false;
    bool syncs_cluster = false;
    for (const InstructionId id : pass.collectives) {
      const Instruction& instruction = domain_.instructions[id];
      const Collective collective = plan_collective(instruction, tile_);
      double shuffles = std::popcount(collective.lanes);
      double accesses = 0;
      for (int number = 0; number < collective.rounds; ++number) {
        const SharedPhase& phase = collective.round.at(number);
        shuffles += phase.shuffles;
        accesses += phase.reads + 1;
        (phase.cluster > 1 ? syncs_cluster : syncs_block) = true;
        shared_bytes_ += int64_t{phase.slots} * collective.values * size_of(slot_type(instruction.dtype)) *
                         (pass.loop >= 0 ? 2 : 1);
      }
      add_instructions(2 * (shuffles + accesses) * collective.values +
                       kPhaseInstructions * collective.rounds);
      usage_.collective_ops += repeats_ * (shuffles + accesses) * collective.values;
      longest_chain = std::max(longest_chain, shuffles);
    }
    usage_.dependent_shuffles += repeats_ * longest_chain;
    usage_.block_barriers += syncs_block ? repeats_ : 0;
    usage_.cluster_barriers += syncs_cluster ? repeats_ : 0;
  }

  const Domain& domain_;
  const Device& device_;
  const CostContext& context_;
  Tile& tile_;
  PerElement elements_{};                         // per thread, by DimSet
  std::array<int, kMaxDimensions> warp_lanes_{};  // the lanes of a warp along each dimension
  int loop_ = 0;
  double repeats_ = 1;         // how often the current pass runs
  bool stages_loads_ = false;  // in the current pass
  bool stages_stores_ = false;
  std::vector<Traffic> traffic_;  // by tensor
  int64_t shared_bytes_ = 0;
  ResourceUsage usage_;
};

}  // namespace

std::optional<ResourceUsage> count_usage(const CostContext& context, Tile& tile,
                                         const ShouldPrune& should_prune) {
  return UsageCounter(context, tile).run(should_prune);
}

}  // namespace fusewright
