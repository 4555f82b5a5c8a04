// Under dependent launch, a kernel's blocks start wherever the previous kernel leaves room first. If they are
// a single wave, and a multiprocessor can hold more than its share of them, some multiprocessors get
// *crowded*, and the whole kernel waits for those. A long kernel then does better to wait for an empty GPU.
#pragma once

#include "scheduler/cost/resource_usage.h"

namespace fusewright {

// If the compiler gives each thread at most this many registers, the kernel should do without dependent
// launch. It is 0 for a kernel that never should.
int crowding_registers(const Domain& domain, const Tile& tile, const Device& device);

// What doing without dependent launch adds to a kernel of this estimated time.
double crowding_microseconds(const ResourceUsage& usage, const Device& device, double time);

}  // namespace fusewright
