// Graph rewrites for what the CPU executor's loops serve badly. They stand in for
// scheduler/passes/decompose.h.
#pragma once

#include "ir/graph.h"

namespace fusewright::cpu {

// A segmented reduction becomes a scatter. A concatenation of many operands is stored before it is used, and
// so are the keys of a sort.
Graph rewritten_for_cpu(Graph graph);

}  // namespace fusewright::cpu
