// Bounds the size of index expressions. Through a chain of reshapes with no common factors an index grows
// exponentially; storing a view in the chain resets it.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace fusewright {

// The views that must be stored so that no index expression grows too large.
std::vector<NodeId> find_overgrown_views(const Graph& graph);

}  // namespace fusewright
