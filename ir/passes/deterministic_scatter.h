// Scatters whose results do not depend on the order in which threads arrive.
#pragma once

#include "ir/graph.h"

namespace fusewright {

// Takes a graph as binding leaves it. Floats are summed in fixed point, where addition is associative, and of
// several updates that replace one element the last in row-major order wins. Products of floats stay as they
// are.
Graph with_repeatable_scatters(const Graph& graph);

}  // namespace fusewright
