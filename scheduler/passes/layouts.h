// Chooses the memory layouts of intermediate tensors.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace fusewright {

// For each `wanted` node, dense strides in the memory order of its sources, so its store transposes nothing.
std::vector<Shape> natural_strides(const Graph& graph, const std::vector<bool>& wanted);

}  // namespace fusewright
