#include "scheduler/cost/model.h"

#include <array>
#include <cmath>

namespace fusewright {
namespace {

// Times are in microseconds. Fitted to the times that benchmarks/tiles.py measures on an H100.
constexpr double kLaunch = 0.79;
constexpr double kSecondStep = 1.2;
constexpr double kPerInstructionOfCode = 0.00094;

// The limits of throughput.
constexpr double kReadSpeed = 1.07;        // against a copy's
constexpr double kBytesPerShortRun = 5.5;  // lost where a block leaves a row
constexpr double kBurstWaste = 0.21;       // for each byte of surplus
constexpr double kL2BytesPerShortRun = 34;
constexpr double kSplitSectorWaste = 0.59;  // for each byte so written
constexpr double kPartialWeight = 0.96;     // against a byte of a copy
constexpr double kL2Speed = 1.5;            // against a copy's
constexpr double kBytesPerCycle = 64;       // between L2 and one multiprocessor
constexpr double kInstructionsPerCycle = 4;
constexpr double kCyclesPerLine = 0.75;
constexpr double kCyclesPerExchange = 2.7;
constexpr double kBlockDispatch = 0.00072;

// What makes up the life of one block.
constexpr double kBlockStart = 0.14;
constexpr double kStartPerClusterBlock = 0.07;
constexpr double kDramTrip = 0.56;
constexpr double kPrefetchedTrip = 0.3;
constexpr double kCacheTrip = 0.28;
constexpr double kShuffleStep = 0.0098;
constexpr double kBlockRound = 0.021;
constexpr double kBlockRoundPerWarp = 0.0057;
constexpr double kClusterRound = 0.13;
constexpr double kClusterRoundPerBlock = 0.057;
constexpr double kCyclesPerInstruction = 1.6;  // of a warp that nothing holds up
constexpr double kCyclesPerRequest = 13;
constexpr double kOwnIssueShare = 0.36;     // of the time that the block's instructions take alone
constexpr double kOwnTransferShare = 0.34;  // likewise of its bytes
constexpr double kPrefetchOverlap = 0.63;   // of that, hidden by early loads

// The device drains while its last blocks finish.
constexpr double kDrainShare = 0.72;
constexpr double kExposedShare = 0.14;  // of the life of a block that no other overlaps
constexpr double kSingleWaveTail = 0.13;

// These settle near ties. A block that needs no others is safer on a GPU that is shared, and of two tiles
// that the fit ranked alike, the one with narrow vectors measured up to 15% slower.
constexpr double kClusterBias = 1.01;
constexpr double kNarrowWaste = 0.03;

double block_lifetime(const ResourceUsage& d, const Device& device) {
  const double waits = kBlockStart + kStartPerClusterBlock * (d.cluster - 1) + kDramTrip * d.dram_trips +
                       kPrefetchedTrip * d.prefetched_trips + kCacheTrip * d.cache_trips +
                       kShuffleStep * d.shuffle_steps +
                       (kBlockRound + kBlockRoundPerWarp * d.warps) * d.block_rounds +
                       (kClusterRound + kClusterRoundPerBlock * d.cluster) * d.cluster_rounds;
  const double issue =
      d.instructions * (kCyclesPerInstruction + kOwnIssueShare * d.warps / kInstructionsPerCycle);
  const double transfer = (d.l2_bytes / d.blocks / kBytesPerCycle + d.warps * d.lines * kCyclesPerLine) *
                          kOwnTransferShare * (d.prefetched_trips > 0 ? 1 - kPrefetchOverlap : 1);
  return waits * device.latency_scale +
         (issue + transfer + kCyclesPerRequest * d.requests) / device.cycles_per_microsecond;
}

}  // namespace

// The limits overlap, but not perfectly: the largest counts most.
double microseconds(const ResourceUsage& d, const Device& device) {
  const double turns = std::ceil(d.blocks / device.multiprocessors);
  const double per_cycle = turns / device.cycles_per_microsecond;
  const double waves = d.blocks / d.capacity;
  const double lifetime = block_lifetime(d, device);
  const double dram_bytes = d.bytes_read / kReadSpeed + d.bytes_written + kBytesPerShortRun * d.short_runs +
                            kBurstWaste * d.burst_surplus + kNarrowWaste * d.narrow_bytes +
                            kSplitSectorWaste * d.split_sector_bytes + kPartialWeight * d.partial_bytes;
  const std::array limits = {
      dram_bytes / device.bytes_per_microsecond,
      (d.l2_bytes + kL2BytesPerShortRun * d.short_runs) / (device.bytes_per_microsecond * kL2Speed),
      per_cycle * d.l2_bytes / d.blocks / kBytesPerCycle,
      per_cycle * d.warps * d.instructions / kInstructionsPerCycle,
      per_cycle * d.warps * (d.lines * kCyclesPerLine + d.exchanges * kCyclesPerExchange),
      (waves < 4 ? std::ceil(waves) : waves) * lifetime,
      d.blocks * kBlockDispatch * device.latency_scale};
  double norm = 0;
  for (const double limit : limits) norm += limit * limit * limit * limit * limit * limit;
  const double busy = std::sqrt(std::cbrt(norm)) * (d.cluster > 1 ? kClusterBias : 1);
  const double drain = waves > 1 ? kDrainShare * lifetime : kSingleWaveTail * busy;
  const double exposed = kExposedShare * waves * lifetime / (d.resident * (d.prefetched_trips > 0 ? 2 : 1));
  return busy + drain + exposed + (kLaunch + d.code_size * kPerInstructionOfCode) * device.latency_scale;
}

double copy_microseconds(const Device& device, double bytes) { return bytes / device.bytes_per_microsecond; }

double merge_microseconds(const Device& device, double bytes) {
  return kSecondStep * device.latency_scale + copy_microseconds(device, bytes);
}

double launch_bytes(const Device& device) {
  return merge_microseconds(device, 0) * device.bytes_per_microsecond;
}

}  // namespace fusewright
