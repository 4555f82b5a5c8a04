#include "scheduler/cost/resource_usage.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "scheduler/tiling/collectives.h"

namespace fusewright {
namespace {

constexpr int kRegisterFile = 65536;
constexpr double kLineBytes = 128;
constexpr double kSectorBytes = 32;
constexpr double kBurstBytes = 64;
// A tensor this small stays in each multiprocessor's L1 cache.
constexpr double kL1Bytes = 96 * 1024;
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
constexpr double kLeastRegisterLimit = 40;

// Instructions, from the SASS.
constexpr double kPassInstructions = 12;
constexpr double kRoundInstructions = 10;
constexpr double kChunkInstructions = 10;
constexpr double kRowInstructions = 8;
constexpr double kRunInstructions = 20;  // to find a chunk's run, where there are several
constexpr double kEndInstructions = 50;

// A warp's chunks lie in four lines of the L1 cache, and as many of shared memory.
constexpr double kLinesPerChunk = 8;
// Of the delay of a request to global memory.
constexpr double kSharedRequest = 0.25;
// The driver keeps this much shared memory for each block.
constexpr int64_t kReservedSharedBytes = 1024;

class Counter {
 public:
  Counter(const Costing& costing, Tile& tile)
      : domain_(costing.domain), device_(costing.device), costing_(costing), tile_(tile) {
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
    if (tile_.uses_staging && !make_room_for_staging()) return std::nullopt;
    if (!settle_residency()) return std::nullopt;
    share_serial_loop();
    if (tile_.blocks() > INT32_MAX) return std::nullopt;
    usage_.blocks = static_cast<double>(tile_.blocks());
    usage_.warps = static_cast<double>(tile_.threads()) / kWarpSize;
    usage_.cluster = tile_.cluster();
    usage_.resident = tile_.resident_blocks;
    if (should_prune && should_prune(least_usage())) return std::nullopt;
    traffic_.resize(domain_.tensors.size());
    for (const PassSummary& pass : costing_.passes) add_pass(pass);
    if (shared_bytes_ > kMaxSharedBytes) return std::nullopt;
    tile_.shared_bytes = static_cast<int>(shared_bytes_);
    return usage_;
  }

 private:
  struct Traffic {
    double read = 0;  // bytes that need not come from DRAM again
    int last_loop = -1;
  };

  double sum(const PerElement& amounts) const {
    double total = 0;
    for (DimSet dims = 0; dims <= domain_.all_dims(); ++dims) total += amounts.at(dims) * elements_.at(dims);
    return total;
  }

  double elements_of(InstructionId access) const {
    return elements_.at(domain_.values[access].dims) / costing_.shapes[access].per_element;
  }

  std::optional<Staging> staging_of(InstructionId access) const {
    if (!tile_.uses_staging) return std::nullopt;
    return plan_staging(domain_, tile_, domain_.values[access], costing_.shapes[access].contiguous_dims);
  }

  // Loads and stores take turns with one buffer, beside the loads that wait for a loop's next step.
  bool make_room_for_staging() {
    int64_t waiting = 0;
    int loop = -1;
    for (const PassSummary& pass : costing_.passes) {
      int64_t loaded = 0;
      int64_t stored = 0;
      for (const InstructionId id : pass.accesses) {
        if (const std::optional<Staging> staging = staging_of(id))
          (domain_.values[id].writes() ? stored : loaded) += int64_t{staging->chunks()} * kMaxAlignment;
      }
      if (std::exchange(loop, pass.loop) != pass.loop)
        waiting = pass.loop >= 0 && tile_.prefetch ? std::exchange(loaded, 0) : 0;
      shared_bytes_ = std::max(shared_bytes_, waiting + std::max(loaded, stored));
    }
    return shared_bytes_ > 0 && shared_bytes_ <= kMaxSharedBytes;
  }

  double load_registers(InstructionId id) const {
    const AccessShape& shape = costing_.shapes[id];
    const double words = std::max(1.0, shape.per_address * size_of(domain_.values[id].dtype) / 4.0);
    return elements_of(id) / shape.per_address * words * (shape.per_request == 1 ? kScalarLoadRegisters : 1) +
           (tile_.peels ? 1 : 0);
  }

  double registers() const {
    double most = 0;
    for (const PassSummary& pass : costing_.passes) {
      double live = sum(pass.registers);
      for (const InstructionId id : pass.live_loads) live += load_registers(id);
      for (const InstructionId id : pass.prefetched) live += staging_of(id) ? 0 : load_registers(id);
      most = std::max(most, live);
    }
    return kBaseRegisters + most + std::min(elements_.at(domain_.all_dims()), kWorkingRegisters) +
           (tile_.serial >= 0 ? kLoopRegisters : 0);
  }

  int blocks_that_fit(double registers) const {
    const int threads = tile_.threads();
    const int by_registers = kRegisterFile / (threads * 8 * static_cast<int>(std::ceil(registers / 8)));
    const auto by_shared_memory =
        static_cast<int>(device_.shared_bytes_per_multiprocessor / (shared_bytes_ + kReservedSharedBytes));
    return std::min({by_registers, by_shared_memory, device_.threads_per_multiprocessor / threads,
                     device_.blocks_per_multiprocessor});
  }

  // The compiler gets room beyond the estimate, since a spill costs more than a resident block gains.
  bool settle_residency() {
    double needed = registers() * kRegisterMargin;
    // With one element a thread, the compiler can always make room by loading later.
    if (elements_.at(domain_.all_dims()) == 1)
      needed = std::min<double>(needed, device_.max_registers_per_thread);
    if (costing_.may_spill)
      needed = std::min<double>({needed, static_cast<double>(device_.max_registers_per_thread),
                                 static_cast<double>(kRegisterFile) / tile_.threads()});
    if (needed > device_.max_registers_per_thread) return false;
    tile_.resident_blocks = blocks_that_fit(std::max(needed, kLeastRegisterLimit));
    const int cluster = tile_.cluster();
    const double usable =
        device_.multiprocessors * tile_.resident_blocks * (cluster > 2 ? kClusterPacking : 1);
    usage_.capacity = std::floor(usable / cluster) * cluster;
    return tile_.resident_blocks > 0 && usage_.capacity > 0;
  }

  // Blocks that share a loop fill the device once, and take equal numbers of steps.
  void share_serial_loop() {
    if (tile_.serial < 0) return;
    Split& split = tile_.splits[tile_.serial];
    const int64_t steps =
        ceil_div(domain_.extents[tile_.serial] / split.vector * split.vector, split.per_step());
    if (split.grid > 1 && !(costing_.is_fixed && tile_.serial == 0)) {
      const int64_t wanted = std::exchange(split.grid, 1);
      const int64_t room = std::min(static_cast<int64_t>(usage_.capacity), wanted) / tile_.blocks();
      split.grid = ceil_div(steps, ceil_div(steps, std::max<int64_t>(room, 1)));
    }
    usage_.steps = static_cast<double>(ceil_div(steps, split.grid));
  }

  double repeats_of(const PassSummary& pass) const { return pass.loop >= 0 ? usage_.steps : 1; }

  void add_trips(ResourceUsage& usage, const PassSummary& pass) const {
    (pass.reaches_dram ? usage.dram_trips : usage.cache_trips) += repeats_of(pass) * pass.round_trips;
    if (tile_.prefetch && pass.loop >= 0 && pass.reaches_dram) usage.prefetched_trips += repeats_of(pass);
  }

  // What takes little time to count.
  ResourceUsage least_usage() const {
    ResourceUsage least = usage_;
    for (const PassSummary& pass : costing_.passes) {
      double requests = 0;
      for (const InstructionId id : pass.accesses)
        requests += elements_of(id) / costing_.shapes[id].per_request;
      if (tile_.uses_staging) requests = 0;
      const double instructions = sum(pass.instructions) + kPassInstructions + requests;
      least.instructions += repeats_of(pass) * instructions;
      least.code_size += instructions;
      least.requests += repeats_of(pass) * requests;
      add_trips(least, pass);
    }
    return least;
  }

  void add_pass(const PassSummary& pass) {
    repeats_ = repeats_of(pass);
    if (pass.loop > loop_) start_loop(pass.loop);
    add_instructions(sum(pass.instructions) * ends_factor() + kPassInstructions);
    stages_loads_ = stages_stores_ = false;
    for (const InstructionId id : pass.accesses) add_access(id);
    add_trips(usage_, pass);
    usage_.block_rounds +=
        repeats_ * ((stages_loads_ ? (pass.loop >= 0 ? 2 : 1) : 0) + (stages_stores_ ? 2 : 0));
    add_collectives(pass);
  }

  // The ends of a ragged row are one more element for each thread.
  double ends_factor() const { return tile_.peels ? 1 + 1.0 / tile_.splits[0].per_thread() : 1; }

  void add_instructions(double count) {
    usage_.instructions += repeats_ * count;
    usage_.code_size += count;
  }

  // A later loop finds its data in L2 if all that the resident blocks have read since fits there.
  void start_loop(int loop) {
    loop_ = loop;
    double bytes = 0;
    for (const Traffic& traffic : traffic_) bytes += traffic.read;
    const double in_flight = bytes * std::min(1.0, usage_.capacity / usage_.blocks);
    const double found = std::min(1.0, kUsableL2 * static_cast<double>(device_.l2_bytes) / (in_flight + 1));
    for (Traffic& traffic : traffic_) traffic.read *= found;
  }

  void add_access(InstructionId id) {
    const Instruction& value = domain_.values[id];
    const std::optional<Staging> staging = staging_of(id);
    if (staging) {
      add_staged_requests(id, *staging);
    } else {
      add_requests(id);
    }
    const double size = size_of(value.dtype);
    double moved = elements_of(id) * size * repeats_ * usage_.blocks;
    for (int d = 0; d < domain_.rank(); ++d) moved *= contains(value.dims, d) ? tile_.splits[d].threads : 1;
    const double whole = static_cast<double>(domain_.tensors[value.tensor].span) * size;
    // What a block reads again at another index, in the same loop, it finds in L1.
    const bool is_repeated = std::exchange(traffic_[value.tensor].last_loop, loop_) == loop_;
    if (value.writes() || (!is_repeated && whole > kL1Bytes * device_.latency_scale))
      usage_.l2_bytes += moved;
    if (value.partial) {
      usage_.partial_bytes += static_cast<double>(partial_count(value, tile_)) * whole;
    } else if (const double bytes = add_dram_bytes(id, whole); staging) {
      add_runs(value, bytes, static_cast<double>(staging->run_bytes));
      if (value.writes() && !staging->aligned)
        add_stored_ends(bytes / static_cast<double>(staging->run_bytes), size);
    } else {
      add_waste(value, costing_.shapes[id], bytes);
    }
  }

  void add_requests(InstructionId id) {
    const Instruction& value = domain_.values[id];
    const AccessShape& shape = costing_.shapes[id];
    const double elements = elements_of(id);
    const double requests = elements / shape.per_request;
    double lines = 1;
    for (int d = 0; d < domain_.rank(); ++d) {
      if (!contains(value.dims, d)) continue;
      const double lanes = warp_lanes_.at(d);
      const auto vector_bytes = static_cast<double>(tile_.splits[d].vector * shape.step);
      lines *= d == shape.fast_dim ? std::clamp(lanes * vector_bytes / kLineBytes, 1.0, lanes) : lanes;
    }
    // Short rows that follow one another share their lines.
    if (const int d = shape.next_dim; d >= 0) {
      const auto gap =
          static_cast<double>(shape.step * domain_.extents[shape.fast_dim] * tile_.splits[d].vector);
      lines *= std::clamp(gap / kLineBytes, 1.0 / warp_lanes_.at(d), 1.0);
    }
    usage_.requests += repeats_ * requests;
    usage_.lines += repeats_ * requests * lines;
    const double repacking = shape.per_request < shape.per_address && size_of(value.dtype) < 4 ? 0.5 : 0;
    add_instructions(requests * (1 + repacking) + elements / shape.per_address * shape.address_instructions);
  }

  void add_staged_requests(InstructionId id, const Staging& staging) {
    const Instruction& value = domain_.values[id];
    const AccessShape& shape = costing_.shapes[id];
    const int size = size_of(value.dtype);
    const int vector_bytes = shape.per_address * size;
    const bool shifts = !value.writes() && uses_shifted_load(shape.per_request * size, vector_bytes);
    const double vectors = elements_of(id) / shape.per_address;
    const double requests = vectors * (shifts ? vector_bytes / 4 + 1 : shape.per_address / shape.per_request);
    const auto chunks = static_cast<double>(ceil_div(staging.chunks(), tile_.threads()));
    const double finding = staging.runs > 1 ? kRunInstructions : 0;
    const double ends = std::ceil(2.0 * staging.runs / kWarpSize) / usage_.warps;
    double own_runs = 1;
    for (int d = 0; d < domain_.rank(); ++d)
      own_runs *= contains(staging.apart, d) ? tile_.splits[d].per_thread() : 1;
    usage_.requests += repeats_ * (chunks + kSharedRequest * requests);
    const int turns =
        bank_conflicts(tile_, value, shape.contiguous_dims, staging, shifts ? 4 : shape.per_request * size);
    usage_.lines += repeats_ * (chunks * kLinesPerChunk + requests * turns);
    add_instructions(requests * (shifts ? 2 : 1.5) + own_runs * (staging.aligned ? 1 : kRowInstructions) +
                     (chunks + ends) * (kChunkInstructions + finding) +
                     (value.writes() && !staging.aligned ? ends * kEndInstructions : 0));
    (value.writes() ? stages_stores_ : stages_loads_) = true;
  }

  double add_dram_bytes(InstructionId id, double whole) {
    const Instruction& value = domain_.values[id];
    double bytes = costing_.shapes[id].bytes;
    if (!value.writes()) {
      bytes = std::min(bytes, whole - traffic_[value.tensor].read);
      traffic_[value.tensor].read += bytes;
    }
    (value.writes() ? usage_.bytes_written : usage_.bytes_read) += bytes;
    return bytes;
  }

  void add_runs(const Instruction& value, double bytes, double run) {
    // Blocks that start together take neighbouring stretches of a flat tensor.
    if (std::has_single_bit(value.dims)) return;
    usage_.short_runs += bytes / run;
    usage_.burst_surplus += bytes * std::max(kBurstBytes / run - 1, 0.0);
  }

  // The two ends of a run hold a chunk's worth of elements, and each is a request for a sector.
  void add_stored_ends(double runs, double element_bytes) {
    usage_.split_sector_bytes += runs * 2 * kSectorBytes;
    usage_.l2_bytes += runs * kMaxAlignment / element_bytes * kSectorBytes;
  }

  // What it costs that threads reach memory as the tile lies, and not as memory does.
  void add_waste(const Instruction& value, const AccessShape& shape, double bytes) {
    if (shape.per_request * size_of(value.dtype) < kMaxAlignment) usage_.narrow_bytes += bytes;
    const int d = shape.fast_dim;
    if (d < 0) return;
    const Split& split = tile_.splits[d];
    const auto step = static_cast<double>(shape.step);
    auto run = step * static_cast<double>(std::min(split.per_step(), domain_.extents[d]));
    if (split.per_step() >= domain_.extents[d] && shape.next_dim >= 0)
      run *= static_cast<double>(tile_.splits[shape.next_dim].per_step());
    add_runs(value, bytes, run);
    if (value.writes()) usage_.split_sector_bytes += bytes * split_sector_share(shape);
  }

  // Of a store's bytes, those that fill only a part of their sector in one request.
  double split_sector_share(const AccessShape& shape) const {
    const int d = shape.fast_dim;
    const auto piece = static_cast<double>(warp_lanes_.at(d) * tile_.splits[d].vector * shape.step);
    if (piece < kSectorBytes || shape.per_request < shape.per_address) return 1;
    // Every other row of an odd number of vectors starts in the middle of a sector, as do all its pieces.
    const bool straddles =
        shape.next_dim >= 0 && shape.step * domain_.extents[d] % (2 * kMaxAlignment) == kMaxAlignment;
    return straddles ? kSectorBytes / 2 / piece : 0;
  }

  // The reductions of one pass overlap their shuffles, and share their rounds.
  void add_collectives(const PassSummary& pass) {
    double steps = 0;
    bool meets_block = false;
    bool meets_cluster = false;
    for (const InstructionId id : pass.collectives) {
      const Instruction& value = domain_.values[id];
      const Collective exchange = plan_collective(value, tile_);
      double shuffles = std::popcount(exchange.lanes);
      double accesses = 0;
      for (int number = 0; number < exchange.rounds; ++number) {
        const Round& round = exchange.round.at(number);
        shuffles += round.shuffles;
        accesses += round.reads + 1;
        (round.cluster > 1 ? meets_cluster : meets_block) = true;
        shared_bytes_ += int64_t{round.slots} * exchange.values * size_of(slot_type(value.dtype)) *
                         (pass.loop >= 0 ? 2 : 1);
      }
      add_instructions(2 * (shuffles + accesses) * exchange.values + kRoundInstructions * exchange.rounds);
      usage_.exchanges += repeats_ * (shuffles + accesses) * exchange.values;
      steps = std::max(steps, shuffles);
    }
    usage_.shuffle_steps += repeats_ * steps;
    usage_.block_rounds += meets_block ? repeats_ : 0;
    usage_.cluster_rounds += meets_cluster ? repeats_ : 0;
  }

  const Domain& domain_;
  const Device& device_;
  const Costing& costing_;
  Tile& tile_;
  PerElement elements_{};
  std::array<int, kMaxDimensions> warp_lanes_{};
  int loop_ = 0;
  double repeats_ = 1;
  bool stages_loads_ = false;  // in the pass in hand
  bool stages_stores_ = false;
  std::vector<Traffic> traffic_;  // by tensor
  int64_t shared_bytes_ = 0;
  ResourceUsage usage_;
};

}  // namespace

std::optional<ResourceUsage> count_usage(const Costing& costing, Tile& tile,
                                         const ShouldPrune& should_prune) {
  return Counter(costing, tile).run(should_prune);
}

}  // namespace fusewright
