// Lowers a kernel's graph to instructions.
//
// Starting from each root, every node is evaluated at the index at which its user needs it, memoized by index
// and guard. A view only changes the index, a concatenation becomes selects over guarded operands, and an
// input becomes a load. A reduction or scan cannot be recomputed at another index, since its result exists
// only in the threads that computed it. That is the main legality rule of fusion.
#pragma once

#include <vector>

#include "scheduler/domain/axes.h"
#include "scheduler/domain/domain.h"

namespace fusewright {

// Indices are over the loop axes, and Instruction::root indexes `axes.roots`. Throws Refused if the rule
// above is broken, or if the kernel grows too large. Adds the slides of its window sums to `slides`.
std::vector<Instruction> lower_graph(const Domain& domain, const LoopAxes& axes,
                                     const std::vector<NodeId>& partial, std::vector<Slide>& slides);

}  // namespace fusewright
