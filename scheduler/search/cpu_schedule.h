// What the segmenter must know of a CPU: which groups its executor (runtime/cpu/) can run as one kernel, and
// about how long they take. A CPU's schedule has a domain but no tile.
#pragma once

#include <vector>

#include "scheduler/domain/domain.h"
#include "scheduler/search/schedules.h"

namespace fusewright {

Device cpu_device();
inline bool is_cpu(const Device& device) { return device.architecture == 0; }

// The domain's dimensions as *levels* of one loop nest, the outermost first. Each root loops over the first
// few levels, and reduces or scans the last of those. Throws Refused if there is no such nest.
std::vector<DimSet> nest_levels(const Domain& domain);

// The time of one operation on values in the cache. `instructions` is its cost in ir/ops.h.
double cpu_microseconds(int instructions, int64_t points);

// Whether the graph only sorts an input and stores the positions. A CPU fuses nothing else with a sort, and
// its domain has no instructions.
bool is_lone_sort(const Graph& graph);

// At most one schedule. Its launches have one body each.
Schedules cpu_schedules(const Graph& graph, const Device& device, Order order);

}  // namespace fusewright
