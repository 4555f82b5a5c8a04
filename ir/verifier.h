// Checks that a graph is well formed, to catch a faulty pass early.
#pragma once

#include "ir/graph.h"

namespace fusewright {

// Throws an internal error that names the first node to break a rule stated in ir/graph.h.
void verify(const Graph& graph);

}  // namespace fusewright
