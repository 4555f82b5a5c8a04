#include "scheduler/cost.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "scheduler/cost_constants.h"
#include "scheduler/exchange.h"

namespace fusewright {
namespace {

using namespace cost;  // NOLINT(google-build-using-namespace): the constants exist for this file

class Estimator {
 public:
  Estimator(const Costing& costing, Tile& tile)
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

  std::optional<double> run() {
    if (!settle_residency()) return std::nullopt;
    share_serial_loop();
    if (tile_.blocks() > INT32_MAX) return std::nullopt;
    blocks_ = static_cast<double>(tile_.blocks());
    dram_by_tensor_.resize(domain_.tensors.size());
    for (const PassWork& pass : costing_.passes) add_pass(pass);
    if (shared_bytes_ > kMaxSharedBytes) return std::nullopt;
    tile_.shared_bytes = static_cast<int>(shared_bytes_);
    return total();
  }

 private:
  double sum(const PerElement& amounts) const {
    double total = 0;
    for (DimSet dims = 0; dims <= domain_.all_dims(); ++dims) total += amounts.at(dims) * elements_.at(dims);
    return total;
  }

  double elements_of(ValueId access) const {
    const DimSet dims = domain_.values[access].dims;
    double count = elements_.at(dims);
    for (int d = 0; d < domain_.rank(); ++d) {
      if (contains(dims & ~costing_.shapes[access].lanes, d)) count /= tile_.splits[d].vector;
    }
    return count;
  }

  double registers() const {
    double most = 0;
    for (const PassWork& pass : costing_.passes) {
      double live = sum(pass.registers);
      for (const ValueId id : pass.live_loads) {
        const AccessShape& shape = costing_.shapes[id];
        const double words = std::max(1.0, shape.per_address * size_of(domain_.values[id].dtype) / 4.0);
        live +=
            elements_of(id) / shape.per_address * words * (shape.per_request == 1 ? kScalarLoadRegisters : 1);
        if (tile_.ragged_ends) live += 1;
      }
      most = std::max(most, live);
    }
    return kBaseRegisters + most + std::min(elements_.at(domain_.all_dims()), kWorkingRegisters) +
           (tile_.serial >= 0 ? kLoopRegisters : 0);
  }

  int blocks_that_fit(double registers) const {
    const int threads = tile_.threads();
    const int by_registers = kRegisterFile / (threads * 8 * static_cast<int>(std::ceil(registers / 8)));
    return std::min(
        {by_registers, device_.threads_per_multiprocessor / threads, device_.blocks_per_multiprocessor});
  }

  // The compiler gets room beyond the estimate, since a spill costs more than a resident block gains.
  bool settle_residency() {
    double needed = registers() * kRegisterMargin;
    // With one element a thread, the compiler can always make room by loading later.
    if (elements_.at(domain_.all_dims()) == 1)
      needed = std::min<double>(needed, device_.max_registers_per_thread);
    if (needed > device_.max_registers_per_thread) return false;
    tile_.resident_blocks = blocks_that_fit(std::max(needed, kLeastRegisterLimit));
    const int cluster = tile_.cluster();
    const double usable =
        device_.multiprocessors * tile_.resident_blocks * (cluster > 2 ? kClusterPacking : 1);
    capacity_ = std::floor(usable / cluster) * cluster;
    return tile_.resident_blocks > 0 && capacity_ > 0;
  }

  // Blocks that share a loop fill the device once, and take equal numbers of steps.
  void share_serial_loop() {
    if (tile_.serial < 0) return;
    Split& split = tile_.splits[tile_.serial];
    const int64_t steps =
        ceil_div(domain_.extents[tile_.serial] / split.vector * split.vector, split.per_step());
    if (split.grid > 1) {
      const int64_t wanted = std::exchange(split.grid, 1);
      const int64_t room = std::min(static_cast<int64_t>(capacity_), wanted) / tile_.blocks();
      split.grid = ceil_div(steps, ceil_div(steps, std::max<int64_t>(room, 1)));
    }
    steps_ = static_cast<double>(ceil_div(steps, split.grid));
  }

  void add_pass(const PassWork& pass) {
    const double repeats = pass.loop >= 0 ? steps_ : 1;
    if (pass.loop > loop_) start_loop(pass.loop);
    const double ends = tile_.ragged_ends ? 1 + kEndsShare / tile_.splits[0].per_thread() : 1;
    double instructions = sum(pass.instructions) * ends + kPassInstructions;
    bool reaches_dram = false;
    for (const ValueId id : pass.accesses) {
      instructions += add_access(id, repeats);
      reaches_dram |= domain_.values[id].kind == ValueKind::Load && is_large(domain_.values[id]);
    }
    double waiting = 0;
    for (const ValueId id : pass.collectives)
      waiting = std::max(waiting, add_exchange(id, pass, instructions));
    const double busy = instructions * kCyclesPerInstruction / device_.cycles_per_microsecond;
    const double trip = (reaches_dram ? kDramTrip : kCacheTrip) * device_.latency_scale;
    const bool is_prefetched = tile_.prefetch && pass.loop >= 0 && reaches_dram;
    const double trips = pass.round_trips + (is_prefetched ? kPrefetchedShare : 0);
    block_latency_ += repeats * (trips * trip + busy + waiting * device_.latency_scale);
    instructions_ += repeats * instructions;
    code_size_ += instructions;
  }

  bool is_large(const Value& access) const {
    return domain_.points(access.dims) * kMinorShare >= domain_.points(domain_.all_dims());
  }

  // A later loop finds its data in L2 if all that the resident blocks have read since fits there.
  void start_loop(int loop) {
    loop_ = loop;
    double bytes = 0;
    for (const double read : dram_by_tensor_) bytes += read;
    const double in_flight = bytes * std::min(1.0, capacity_ / blocks_);
    if (in_flight > kUsableL2 * static_cast<double>(device_.l2_bytes)) std::ranges::fill(dram_by_tensor_, 0);
  }

  // Returns the instructions of one thread.
  double add_access(ValueId id, double repeats) {
    const Value& value = domain_.values[id];
    const AccessShape& shape = costing_.shapes[id];
    const double elements = elements_of(id);
    const double requests = elements / shape.per_request;
    const double size = size_of(value.dtype);
    double lines = 1;
    double block_bytes = elements * size;
    double waste = 1;
    for (int d = 0; d < domain_.rank(); ++d) {
      if (!contains(value.dims, d)) continue;
      const Split& split = tile_.splits[d];
      block_bytes *= split.threads;
      const double lanes = warp_lanes_.at(d);
      const auto run = static_cast<double>(split.vector * shape.step);
      lines *= d == shape.fast_dim ? std::clamp(lanes * run / kLineBytes, 1.0, lanes) : lanes;
      if (d != shape.fast_dim) continue;
      if (split.per_step() < domain_.extents[d] && value.dims != dim_bit(d)) {
        waste += kRunOverhead / (run * split.team() * split.unroll);
      }
      const bool splits_sectors = lanes * run < kSectorBytes || shape.per_request < shape.per_address;
      if (value.writes() && splits_sectors) waste += kSplitSectorWaste;
    }
    line_cycles_ += repeats * requests * lines;
    const double whole = static_cast<double>(domain_.tensors[value.tensor].span) * size;
    const double moved = block_bytes * repeats * blocks_;
    if (value.partial) {
      dram_bytes_ += moved * kPartialWeight;
    } else {
      const double unique = std::min(static_cast<double>(domain_.points(value.dims)) * size, whole);
      double& read = dram_by_tensor_[value.tensor];
      const double fresh = value.writes() ? unique : std::min(unique, whole - read);
      if (!value.writes()) read += fresh;
      dram_bytes_ += fresh * waste;
    }
    if (value.writes() || whole > kL1Bytes * device_.latency_scale) l2_bytes_ += moved * waste;
    const double repacking = shape.per_request < shape.per_address && size < 4 ? 0.5 : 0;
    return requests * (1 + repacking) + elements / shape.per_address * shape.address_instructions;
  }

  // Returns the time that it waits.
  double add_exchange(ValueId id, const PassWork& pass, double& instructions) {
    const Value& value = domain_.values[id];
    const Exchange exchange = plan_exchange(value, tile_);
    double shuffles = std::popcount(exchange.lanes);
    double waiting = 0;
    for (int number = 0; number < exchange.rounds; ++number) {
      const Round& round = exchange.round.at(number);
      shuffles += round.reads > 1 || round.cluster > 1 ? std::popcount(exchange.lanes) : 2;
      instructions += exchange.values * (2.0 * round.reads + 2) + kRoundInstructions;
      waiting += round.cluster > 1 ? kClusterBarrier + kClusterBarrierPerBlock * round.cluster
                                   : kBarrierPerWarp * tile_.threads() / kWarpSize;
      shared_bytes_ +=
          int64_t{round.slots} * exchange.values * size_of(slot_type(value.dtype)) * (pass.loop >= 0 ? 2 : 1);
    }
    instructions += shuffles * exchange.values * kShuffleInstructions;
    return waiting + shuffles * kShuffleDelay;
  }

  // The limits overlap, but not perfectly: the largest counts most.
  double total() const {
    const double turns = std::ceil(blocks_ / device_.multiprocessors);
    const double warp_cycles = turns * tile_.threads() / kWarpSize / device_.cycles_per_microsecond;
    const double waves = blocks_ / capacity_;
    const std::array limits = {
        dram_bytes_ / device_.bytes_per_microsecond,
        l2_bytes_ / (device_.bytes_per_microsecond * kL2Speed),
        l2_bytes_ / blocks_ * turns / (kBytesPerCycle * device_.cycles_per_microsecond),
        warp_cycles * instructions_ / kInstructionsPerCycle,
        warp_cycles * line_cycles_,
        (waves < 4 ? std::ceil(waves) : waves) * (block_latency_ + kBlockStart * device_.latency_scale),
        blocks_ * kBlockDispatch * device_.latency_scale};
    double norm = 0;
    for (const double limit : limits) norm += limit * limit * limit * limit;
    // The device drains while its last blocks finish.
    const double drain = kDrainShare * block_latency_ / (waves > 1 ? 1 : steps_);
    return std::sqrt(std::sqrt(norm)) + drain +
           (kLaunch + code_size_ * kPerInstructionOfCode) * device_.latency_scale;
  }

  const Domain& domain_;
  const Device& device_;
  const Costing& costing_;
  Tile& tile_;
  PerElement elements_{};
  std::array<int, kMaxDimensions> warp_lanes_{};

  double capacity_ = 0;  // blocks on the whole device at once
  double blocks_ = 0;
  double steps_ = 1;
  int loop_ = 0;

  std::vector<double> dram_by_tensor_;
  double dram_bytes_ = 0;
  double l2_bytes_ = 0;
  double line_cycles_ = 0;   // of one warp
  double instructions_ = 0;  // of one thread
  double code_size_ = 0;
  double block_latency_ = 0;
  int64_t shared_bytes_ = 0;
};

}  // namespace

std::optional<double> estimate(const Costing& costing, Tile& tile) { return Estimator(costing, tile).run(); }

double second_step_microseconds(const Device& device, double bytes) {
  return (kLaunch + kDramTrip) * device.latency_scale + bytes / device.bytes_per_microsecond;
}

double launch_bytes(const Device& device) {
  return second_step_microseconds(device, 0) * device.bytes_per_microsecond;
}

}  // namespace fusewright
