// The graph's optimization pass, which runs between binding and scheduling.
#pragma once

#include "ir/graph.h"

namespace fusewright {

// Eliminates dead nodes, forms online reductions, and lets stores share memory where that is safe. No rewrite
// changes a NaN, an infinity or the sign of a zero. A CPU gains nothing from online reductions.
Graph simplify(const Graph& graph, bool forms_online_reductions = true);

}  // namespace fusewright
