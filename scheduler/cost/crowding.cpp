#include "scheduler/cost/crowding.h"

#include "scheduler/cost/model.h"
#include "scheduler/hardware.h"

namespace fusewright {
namespace {

// Measured on an H200: the part of a kernel's time that crowding costs, and the part of a launch's time that
// dependent launch saves.
constexpr double kCrowdingLoss = 0.08;
constexpr double kOverlappedLaunch = 0.47;

double overlap_microseconds(const Device& device) { return kOverlappedLaunch * launch_microseconds(device); }

bool is_long(double time, const Device& device) {
  return kCrowdingLoss * time >= overlap_microseconds(device);
}

// The blocks that crowd a multiprocessor. Among very few blocks, two seldom meet.
std::optional<int64_t> crowd_size(int64_t blocks, const Device& device) {
  if (device.architecture < kFirstDependentLaunchArchitecture || 2 * blocks <= device.multiprocessors)
    return {};
  return ceil_div(blocks, device.multiprocessors) + 1;
}

}  // namespace

int crowding_registers(const Domain& domain, const Tile& tile, const Device& device) {
  // A kernel on tensor cores gains more by its early start, and its cost already counts the crowding.
  const std::optional<int64_t> crowd =
      domain.for_tensor_cores ? std::nullopt : crowd_size(tile.blocks(), device);
  if (!crowd || *crowd > device.blocks_per_multiprocessor ||
      *crowd * tile.threads() > device.threads_per_multiprocessor ||
      *crowd * (tile.shared_bytes + kReservedSharedBytes) > device.shared_bytes_per_multiprocessor)
    return 0;
  const std::optional<ResourceUsage> usage = usage_of(domain, tile, device);
  if (!usage || !is_long(microseconds(*usage, device), device)) return 0;
  const auto registers = static_cast<int>(kRegistersPerMultiprocessor / (*crowd * tile.threads()));
  return registers / kRegisterGranularity * kRegisterGranularity;
}

double crowding_microseconds(const ResourceUsage& usage, const Device& device, double time) {
  const std::optional<int64_t> crowd = crowd_size(static_cast<int64_t>(usage.blocks), device);
  if (!crowd || static_cast<double>(*crowd) > usage.resident || !is_long(time, device)) return 0;
  return overlap_microseconds(device);
}

}  // namespace fusewright
