#include "scheduler/cost/model.h"

#include <array>
#include <cmath>

namespace fusewright {
namespace {

// Times are in microseconds. Fitted to the times that benchmarks/tiles.py measures on an H100.
constexpr double kLaunch = 0.79;
constexpr double kExtraLaunch = 1.2;
constexpr double kPerInstructionOfCode = 0.00094;

// Throughput limits.
constexpr double kReadSpeed = 1.07;        // relative to a copy's bandwidth
constexpr double kBytesPerShortRun = 5.5;  // DRAM bytes lost per contiguous run
constexpr double kBurstWaste = 0.21;       // per byte of burst surplus
constexpr double kL2BytesPerShortRun = 34;
constexpr double kSplitSectorWaste = 0.59;  // per byte written to part of a sector
constexpr double kPartialWeight = 0.96;     // per byte of partial results
constexpr double kL2Speed = 1.5;            // relative to a copy's bandwidth
constexpr double kBytesPerCycle = 64;       // between L2 and one multiprocessor
constexpr double kInstructionsPerCycle = 4;
constexpr double kCyclesPerLine = 0.75;
constexpr double kCyclesPerCollectiveOp = 2.7;
constexpr double kBlockDispatch = 0.00072;

// The latency of one block.
constexpr double kBlockStart = 0.14;
constexpr double kStartPerClusterBlock = 0.07;
constexpr double kDramTrip = 0.56;
constexpr double kPrefetchedTrip = 0.3;
constexpr double kCacheTrip = 0.28;
constexpr double kShuffleLatency = 0.0098;
constexpr double kBlockBarrier = 0.021;
constexpr double kBlockBarrierPerWarp = 0.0057;
constexpr double kClusterBarrier = 0.13;
constexpr double kClusterBarrierPerBlock = 0.057;
constexpr double kCyclesPerInstruction = 1.6;  // for a warp that never stalls
constexpr double kCyclesPerRequest = 13;
constexpr double kOwnIssueFraction = 0.36;     // of the time to issue the block's instructions
constexpr double kOwnTransferFraction = 0.34;  // of the time to transfer the block's bytes
constexpr double kPrefetchOverlap = 0.63;      // of that transfer time, hidden by prefetching

// The tail, in which the device is not full, and latency that resident blocks fail to hide.
constexpr double kDrainFraction = 0.72;
constexpr double kExposedFraction = 0.14;  // of a block's lifetime
constexpr double kSingleWaveTail = 0.13;

// Tie-breakers. A block that needs no cluster is safer on a shared GPU. Of two tiles that the fit ranked
// equal, the one with narrow vectors measured up to 15% slower.
constexpr double kClusterBias = 1.01;
constexpr double kNarrowWaste = 0.03;

double block_lifetime(const ResourceUsage& usage, const Device& device) {
  const double waits = kBlockStart + kStartPerClusterBlock * (usage.cluster - 1) +
                       kDramTrip * usage.dram_trips + kPrefetchedTrip * usage.prefetched_trips +
                       kCacheTrip * usage.cache_trips + kShuffleLatency * usage.dependent_shuffles +
                       (kBlockBarrier + kBlockBarrierPerWarp * usage.warps) * usage.block_barriers +
                       (kClusterBarrier + kClusterBarrierPerBlock * usage.cluster) * usage.cluster_barriers;
  const double issue =
      usage.instructions * (kCyclesPerInstruction + kOwnIssueFraction * usage.warps / kInstructionsPerCycle);
  const double transfer =
      (usage.l2_bytes / usage.blocks / kBytesPerCycle + usage.warps * usage.lines * kCyclesPerLine) *
      kOwnTransferFraction * (usage.prefetched_trips > 0 ? 1 - kPrefetchOverlap : 1);
  return waits * device.latency_scale +
         (issue + transfer + kCyclesPerRequest * usage.requests) / device.cycles_per_microsecond;
}

}  // namespace

// A roofline with a soft maximum: time = steady + drain + exposed latency + launch. `steady` is the 6-norm of
// seven limits, as they overlap well but not perfectly. In order, they are DRAM bandwidth, L2 bandwidth, one
// multiprocessor's link to L2, instruction issue, L1 and shared memory, block latency, and block dispatch.
double microseconds(const ResourceUsage& usage, const Device& device) {
  const double blocks_per_multiprocessor = std::ceil(usage.blocks / device.multiprocessors);
  const double per_cycle = blocks_per_multiprocessor / device.cycles_per_microsecond;
  const double waves = usage.blocks / usage.capacity;
  const double lifetime = block_lifetime(usage, device);
  const double dram_bytes = usage.bytes_read / kReadSpeed + usage.bytes_written +
                            kBytesPerShortRun * usage.short_runs + kBurstWaste * usage.burst_surplus +
                            kNarrowWaste * usage.narrow_bytes + kSplitSectorWaste * usage.split_sector_bytes +
                            kPartialWeight * usage.partial_bytes;
  const std::array limits = {
      dram_bytes / device.bytes_per_microsecond,
      (usage.l2_bytes + kL2BytesPerShortRun * usage.short_runs) / (device.bytes_per_microsecond * kL2Speed),
      per_cycle * usage.l2_bytes / usage.blocks / kBytesPerCycle,
      per_cycle * usage.warps * usage.instructions / kInstructionsPerCycle,
      per_cycle * usage.warps *
          (usage.lines * kCyclesPerLine + usage.collective_ops * kCyclesPerCollectiveOp),
      (waves < 4 ? std::ceil(waves) : waves) * lifetime,
      usage.blocks * kBlockDispatch * device.latency_scale};
  double norm = 0;
  for (const double limit : limits) norm += limit * limit * limit * limit * limit * limit;
  const double steady = std::sqrt(std::cbrt(norm)) * (usage.cluster > 1 ? kClusterBias : 1);
  const double drain = waves > 1 ? kDrainFraction * lifetime : kSingleWaveTail * steady;
  const double exposed =
      kExposedFraction * waves * lifetime / (usage.resident * (usage.prefetched_trips > 0 ? 2 : 1));
  return steady + drain + exposed +
         (kLaunch + usage.code_size * kPerInstructionOfCode) * device.latency_scale;
}

double copy_microseconds(const Device& device, double bytes) { return bytes / device.bytes_per_microsecond; }

double merge_microseconds(const Device& device, double bytes) {
  return kExtraLaunch * device.latency_scale + copy_microseconds(device, bytes);
}

double launch_bytes(const Device& device) {
  return merge_microseconds(device, 0) * device.bytes_per_microsecond;
}

}  // namespace fusewright
