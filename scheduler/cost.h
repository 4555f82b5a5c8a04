// The estimated time of one kernel under one tile.
#pragma once

#include <optional>
#include <vector>

#include "scheduler/device.h"
#include "scheduler/work.h"

namespace fusewright {

struct Costing {
  const Domain& domain;
  const Device& device;
  const std::vector<PassWork>& passes;
  const std::vector<AccessShape>& shapes;
};

// In microseconds; nothing if the tile does not fit the device. Completes the tile with what follows
// from its registers: the resident blocks, and the grid of a serial loop that blocks share.
std::optional<double> estimate(const Costing& costing, Tile& tile);

// What the kernel that merges this many bytes of partial results adds, roughly.
double second_step_microseconds(const Device& device, double bytes);
// The bytes that could be moved in the time that one more launch costs.
double launch_bytes(const Device& device);

}  // namespace fusewright
