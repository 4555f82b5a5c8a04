// A division costs ten instructions and a branch. Where bfloat16s are divided by a statistic of their row and
// rounded to bfloat16, two products give the same bits, for every pair of operands.
#pragma once

#include "ir/graph.h"
#include "scheduler/value_list.h"

namespace fusewright {

// The division that this node rounds to bfloat16, if its divisor is such a statistic; otherwise null.
const Node* rounded_shared_division(const Graph& graph, const Node& node);

// Both operands must be exact in bfloat16.
ValueId bfloat16_quotient(ValueList& list, ValueId dividend, ValueId divisor);

}  // namespace fusewright
