// Through reshapes that share no factors, an index grows exponentially. Memory in between starts it afresh.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace fusewright {

// The views that must be stored so that no node is read at too long an index.
std::vector<NodeId> overgrown_views(const Graph& graph);

}  // namespace fusewright
