// Moves kernels among the calls, where that lowers the peak of memory.
#pragma once

#include <vector>

#include "scheduler/fusion/horizontal.h"

namespace fusewright {

// Takes the steps in the program's order, and keeps that unless another is clearly better. The caller may
// or may not free an input at its last use, so the new order must be no worse either way.
std::vector<HorizontalFusion> order_for_memory(std::vector<HorizontalFusion> steps, const Graph& graph,
                                               const CutPoints& cut_points, const GroupGraph& order);

}  // namespace fusewright
