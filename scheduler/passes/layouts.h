#pragma once

#include <vector>

#include "ir/graph.h"

namespace fusewright {

// By node, for those that are `wanted`: strides without gaps in the memory order of what it is computed from,
// so that storing it transposes nothing.
std::vector<Shape> natural_strides(const Graph& graph, const std::vector<bool>& wanted);

}  // namespace fusewright
