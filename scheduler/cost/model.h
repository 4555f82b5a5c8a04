// The cost model: estimates a kernel's time from its resource usage.
#pragma once

#include "scheduler/cost/constants.h"
#include "scheduler/cost/resource_usage.h"
#include "scheduler/device.h"

namespace fusewright {

// Must not fall when a count rises, since the search prunes by lower bounds.
double microseconds(const ResourceUsage& usage, const Device& device, const CostConstants& fit = {});
double copy_microseconds(const Device& device, double bytes);
// The cost of one more launch.
double launch_microseconds(const Device& device);
// The bytes that could be moved in the time that one more launch costs.
double launch_bytes(const Device& device);

}  // namespace fusewright
