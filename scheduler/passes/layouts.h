// Chooses the memory layouts of intermediate tensors.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace fusewright {

// For each `wanted` node, dense strides in the memory order of what it is computed from, so that storing it
// transposes nothing.
std::vector<Shape> natural_strides(const Graph& graph, const std::vector<bool>& wanted);

}  // namespace fusewright
