// Lowers a kernel's graph to instructions, one root after another: its stores, scatters, scans, sorts and
// reductions. value_lowering.h gives their operands.
#pragma once

#include <vector>

#include "scheduler/domain/axes.h"
#include "scheduler/domain/domain.h"

namespace fusewright {

// Indices are over the loop axes, and Instruction::root indexes `axes.roots`. Throws Refused if one
// kernel cannot compute the graph. Adds the slides of its window sums to `slides`.
std::vector<Instruction> lower_graph(const Domain& domain, const LoopAxes& axes,
                                     const std::vector<NodeId>& partial, std::vector<Slide>& slides);

}  // namespace fusewright
