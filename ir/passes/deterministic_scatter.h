// Deterministic mode: rewrites scatters so that their results do not depend on the order of atomic updates.
#pragma once

#include "ir/graph.h"

namespace fusewright {

// Must run on the graph from `bind`, before `simplify`. Floats are summed in fixed point, where addition is
// associative. When several updates replace one element, the last in row-major order wins. Scatters that
// multiply floats are left as they are.
Graph with_repeatable_scatters(const Graph& graph);

}  // namespace fusewright
