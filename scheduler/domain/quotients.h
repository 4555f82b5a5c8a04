// A division costs ten instructions and a branch. Where bfloat16s are divided by a statistic of their row and
// rounded to bfloat16, two products give the same bits, for every pair of operands.
#pragma once

#include "ir/graph.h"
#include "scheduler/domain/instruction_builder.h"

namespace fusewright {

// The division that this node rounds to bfloat16, if its divisor is such a statistic; otherwise null.
const Node* rounded_shared_division(const Graph& graph, const Node& node);

// Both operands must be exact in bfloat16.
InstructionId bfloat16_quotient(InstructionBuilder& list, InstructionId dividend, InstructionId divisor);

}  // namespace fusewright
