// Evaluates each node at the indices at which the roots need it.
#pragma once

#include <vector>

#include "scheduler/domain/axes.h"
#include "scheduler/domain/domain.h"

namespace fusewright {

// Indices are over the loop axes, and `Value::root` numbers `axes.roots`. Throws Refused if a reduction
// or a scan is wanted at an index other than its own.
std::vector<Instruction> lower_graph(const Graph& graph, const LoopAxes& axes,
                                     const std::vector<NodeId>& partial, Order order);

}  // namespace fusewright
