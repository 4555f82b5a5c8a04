#pragma once

#include "ir/graph.h"

namespace fusewright {

// Drops dead nodes, pairs the reductions that can share a pass, and lets stores share memory where that
// is safe. No rewrite changes NaN, infinity or the sign of zero.
Graph simplify(const Graph& graph);

}  // namespace fusewright
