// The estimated time of one kernel under one tile.
#pragma once

#include "scheduler/cost/resource_usage.h"
#include "scheduler/device.h"

namespace fusewright {

double microseconds(const ResourceUsage& usage, const Device& device);
double copy_microseconds(const Device& device, double bytes);
// What the kernel that merges this many bytes of partial results adds, roughly.
double merge_microseconds(const Device& device, double bytes);
// The bytes that could be moved in the time that one more launch costs.
double launch_bytes(const Device& device);

}  // namespace fusewright
