// The graph's optimization pass, which runs between binding and scheduling.
#pragma once

#include "ir/graph.h"

namespace fusewright {

// Eliminates dead nodes, forms online reductions, and lets stores share memory where that is safe. No rewrite
// changes a NaN, an infinity or the sign of a zero.
Graph simplify(const Graph& graph);

}  // namespace fusewright
