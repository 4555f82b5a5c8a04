#include "scheduler/cost.h"

#include <array>
#include <cmath>

namespace fusewright {
namespace {

// Times are in microseconds. Fitted to the times that benchmarks/tiles.py measures on an H100.
constexpr double kLaunch = 0.8;
constexpr double kSecondStep = 2.1;
constexpr double kPerInstructionOfCode = 0.00012;

// The limits of throughput.
constexpr double kReadSpeed = 1.02;         // against a copy's
constexpr double kBytesPerShortRun = 6.3;   // lost where a block leaves a row
constexpr double kSplitSectorWaste = 0.27;  // for each byte so written
constexpr double kPartialWeight = 2.6;      // against a byte of a copy
constexpr double kL2Speed = 1.7;            // against a copy's
constexpr double kBytesPerCycle = 90;       // between L2 and one multiprocessor
constexpr double kInstructionsPerCycle = 3.7;
constexpr double kCyclesPerLine = 0.89;
constexpr double kCyclesPerExchange = 1.8;
constexpr double kBlockDispatch = 0.00084;

// What makes up the life of one block.
constexpr double kBlockStart = 0.059;
constexpr double kStartPerClusterBlock = 0.014;
constexpr double kDramTrip = 0.27;
constexpr double kPrefetchedTrip = 0.2;
constexpr double kCacheTrip = 0.15;
constexpr double kShuffleStep = 0.0031;
constexpr double kBlockRound = 0.023;
constexpr double kBlockRoundPerWarp = 0.0092;
constexpr double kClusterRound = 0.25;
constexpr double kClusterRoundPerBlock = 0.074;
constexpr double kCyclesPerInstruction = 1.3;  // of a warp that nothing holds up
constexpr double kOwnIssueShare = 0.76;        // of the time that the block's instructions take alone
constexpr double kOwnTransferShare = 0.41;     // likewise of its bytes
constexpr double kPrefetchOverlap = 0.95;      // of that, hidden by early loads

// The device drains while its last blocks finish.
constexpr double kDrainShare = 1;
constexpr double kSingleWaveTail = 0.14;

double block_lifetime(const Demands& d, const Device& device) {
  const double waits = kBlockStart + kStartPerClusterBlock * (d.cluster - 1) + kDramTrip * d.dram_trips +
                       kPrefetchedTrip * d.prefetched_trips + kCacheTrip * d.cache_trips +
                       kShuffleStep * d.shuffle_steps +
                       (kBlockRound + kBlockRoundPerWarp * d.warps) * d.block_rounds +
                       (kClusterRound + kClusterRoundPerBlock * d.cluster) * d.cluster_rounds;
  const double issue =
      d.instructions * (kCyclesPerInstruction + kOwnIssueShare * d.warps / kInstructionsPerCycle);
  const double transfer = (d.l2_bytes / d.blocks / kBytesPerCycle + d.warps * d.lines * kCyclesPerLine) *
                          kOwnTransferShare * (d.prefetched_trips > 0 ? 1 - kPrefetchOverlap : 1);
  return waits * device.latency_scale + (issue + transfer) / device.cycles_per_microsecond;
}

}  // namespace

// The limits overlap, but not perfectly: the largest counts most.
double microseconds(const Demands& d, const Device& device) {
  const double turns = std::ceil(d.blocks / device.multiprocessors);
  const double per_cycle = turns / device.cycles_per_microsecond;
  const double waves = d.blocks / d.capacity;
  const double lifetime = block_lifetime(d, device);
  const double dram_bytes = d.bytes_read / kReadSpeed + d.bytes_written + kBytesPerShortRun * d.short_runs +
                            kSplitSectorWaste * d.split_sector_bytes + kPartialWeight * d.partial_bytes;
  const std::array limits = {
      dram_bytes / device.bytes_per_microsecond,
      d.l2_bytes / (device.bytes_per_microsecond * kL2Speed),
      per_cycle * d.l2_bytes / d.blocks / kBytesPerCycle,
      per_cycle * d.warps * d.instructions / kInstructionsPerCycle,
      per_cycle * d.warps * (d.lines * kCyclesPerLine + d.exchanges * kCyclesPerExchange),
      (waves < 4 ? std::ceil(waves) : waves) * lifetime,
      d.blocks * kBlockDispatch * device.latency_scale};
  double norm = 0;
  for (const double limit : limits) norm += limit * limit * limit * limit;
  const double busy = std::sqrt(std::sqrt(norm));
  const double drain = waves > 1 ? kDrainShare * lifetime : kSingleWaveTail * busy;
  return busy + drain + (kLaunch + d.code_size * kPerInstructionOfCode) * device.latency_scale;
}

double second_step_microseconds(const Device& device, double bytes) {
  return kSecondStep * device.latency_scale + bytes / device.bytes_per_microsecond;
}

double launch_bytes(const Device& device) {
  return second_step_microseconds(device, 0) * device.bytes_per_microsecond;
}

}  // namespace fusewright
