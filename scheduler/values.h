// Evaluates each node at the indices at which the roots need it.
#pragma once

#include <vector>

#include "scheduler/axes.h"
#include "scheduler/domain.h"

namespace fusewright {

// Indices are over the loop axes, and `Value::root` numbers `axes.roots`. Throws Refused if a reduction
// or a scan is wanted at an index other than its own.
std::vector<Value> list_values(const Graph& graph, const LoopAxes& axes, const std::vector<NodeId>& partial,
                               Order order);

}  // namespace fusewright
