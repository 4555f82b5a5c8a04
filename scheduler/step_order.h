// Moves kernels among the calls, where that lowers the peak of memory.
#pragma once

#include <vector>

#include "scheduler/bundles.h"

namespace fusewright {

// Takes the steps in the program's order, and keeps that unless another is clearly better. The caller may
// or may not free an input at its last use, so the new order must be no worse either way.
std::vector<Bundle> order_for_memory(std::vector<Bundle> steps, const Graph& graph, const Anchors& anchors,
                                     const GroupOrder& order);

}  // namespace fusewright
