#include "scheduler/cost/model.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace fusewright {
namespace {

constexpr double kExtraLaunch = 1.2;  // microseconds
constexpr double kInstructionsPerCycle = 4;
constexpr double kManyWaves = 4;
// A tie-breaker: a block that needs no cluster is safer on a shared GPU.
constexpr double kClusterBias = 1.01;

double block_lifetime(const ResourceUsage& usage, const Device& device, const CostConstants& fit) {
  const double waits =
      fit.block_start + fit.start_per_cluster_block * (usage.cluster - 1) + fit.dram_trip * usage.dram_trips +
      fit.prefetched_trip * usage.prefetched_trips + fit.cache_trip * usage.cache_trips +
      fit.shuffle_latency * usage.dependent_shuffles +
      (fit.block_barrier + fit.block_barrier_per_warp * usage.warps) * usage.block_barriers +
      (fit.cluster_barrier + fit.cluster_barrier_per_block * usage.cluster) * usage.cluster_barriers;
  const double issue = usage.instructions * (fit.cycles_per_instruction +
                                             fit.own_issue_fraction * usage.warps / kInstructionsPerCycle);
  const double transfer = (usage.l2_bytes / usage.blocks / fit.bytes_per_cycle +
                           usage.warps * usage.lines * fit.cycles_per_line) *
                          fit.own_transfer_fraction *
                          (usage.prefetched_trips > 0 ? 1 - fit.prefetch_overlap : 1);
  return waits * device.latency_scale +
         (issue + transfer + fit.cycles_per_request * usage.requests) / device.cycles_per_microsecond;
}

}  // namespace

// A roofline with a soft maximum: time = steady + drain + exposed latency + launch. `steady` is the 6-norm of
// seven limits, as they overlap well but not perfectly. In order, they are DRAM bandwidth, L2 bandwidth, one
// multiprocessor's link to L2, instruction issue, L1 and shared memory, block latency, and block dispatch.
// `drain` is the tail in which the device is not full.
double microseconds(const ResourceUsage& usage, const Device& device, const CostConstants& fit) {
  const double blocks_per_multiprocessor = std::ceil(usage.blocks / device.multiprocessors);
  const double per_cycle = blocks_per_multiprocessor / device.cycles_per_microsecond;
  const double waves = usage.blocks / usage.capacity;
  const double lifetime = block_lifetime(usage, device, fit);
  // A later loop rereads from L2, to the extent that what the resident blocks have read fits there.
  const double misses =
      1 - std::min(1.0, fit.usable_l2 * static_cast<double>(device.l2_bytes) / (usage.bytes_in_flight + 1));
  const double bytes_read = usage.bytes_read + usage.bytes_reread * (misses + fit.reread_waste);
  const double dram_bytes =
      bytes_read / fit.read_speed + usage.bytes_written + fit.bytes_per_short_run * usage.short_runs +
      fit.burst_waste * usage.burst_surplus + fit.narrow_waste * usage.narrow_bytes +
      fit.split_sector_waste * usage.split_sector_bytes + fit.partial_weight * usage.partial_bytes;
  const std::array limits = {
      dram_bytes / device.bytes_per_microsecond,
      (usage.l2_bytes + fit.l2_bytes_per_short_run * usage.short_runs +
       fit.l2_split_sector_waste * usage.split_sector_bytes) /
          (device.bytes_per_microsecond * fit.l2_speed),
      per_cycle * usage.l2_bytes / usage.blocks / fit.bytes_per_cycle,
      per_cycle * usage.warps * usage.instructions * fit.issue_slots / kInstructionsPerCycle,
      per_cycle * usage.warps *
          (usage.lines * fit.cycles_per_line + usage.collective_ops * fit.cycles_per_collective_op),
      (waves < kManyWaves ? std::ceil(waves) : waves) * lifetime,
      usage.blocks * fit.block_dispatch * device.latency_scale};
  double norm = 0;
  for (const double limit : limits) norm += limit * limit * limit * limit * limit * limit;
  const double steady = std::sqrt(std::cbrt(norm)) * (usage.cluster > 1 ? kClusterBias : 1) *
                        (usage.prefetched_trips > 0 && waves > kManyWaves ? 1 + fit.needless_prefetch : 1);
  const double drain = waves > 1 ? fit.drain_fraction * lifetime : fit.single_wave_tail * steady;
  const double exposed =
      fit.exposed_fraction * waves * lifetime / (usage.resident * (usage.prefetched_trips > 0 ? 2 : 1));
  const bool is_in_lockstep = usage.iterations > 1 && usage.prefetched_trips == 0 &&
                              usage.block_barriers + usage.cluster_barriers >= usage.iterations;
  return steady + drain + exposed + (is_in_lockstep ? fit.lockstep_fraction * waves * lifetime : 0) +
         (fit.launch + usage.code_size * fit.per_instruction_of_code) * device.latency_scale;
}

double copy_microseconds(const Device& device, double bytes) { return bytes / device.bytes_per_microsecond; }

double launch_microseconds(const Device& device) { return kExtraLaunch * device.latency_scale; }

double launch_bytes(const Device& device) {
  return launch_microseconds(device) * device.bytes_per_microsecond;
}

}  // namespace fusewright
