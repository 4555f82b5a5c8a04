#pragma once

#include <vector>

#include "ir/graph.h"

namespace fusewright {

// For each node, strides without gaps in the memory order of what it is computed from, so that storing
// it transposes nothing.
std::vector<Shape> natural_strides(const Graph& graph);

}  // namespace fusewright
