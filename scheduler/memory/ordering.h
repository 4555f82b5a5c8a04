// Reorders a plan's steps to lower its peak memory. Calls keep their order, and kernels move among them.
#pragma once

#include <vector>

#include "scheduler/fusion/horizontal.h"

namespace fusewright {

// Takes the steps in program order, and keeps that unless one of two greedy orders is clearly better. The
// caller may or may not free an input after its last use, so the new order must be no worse either way.
std::vector<HorizontalFusion> order_for_memory(std::vector<HorizontalFusion> steps, const Graph& graph,
                                               const CutPoints& cut_points, const GroupGraph& groups);

}  // namespace fusewright
