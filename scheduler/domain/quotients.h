// Peephole for normalization in bfloat16. A division costs ten instructions and a branch. If both operands
// and the result are bfloat16, multiplying by the reciprocal gives the same bits for every pair of operands,
// and a row needs only one reciprocal.
#pragma once

#include "ir/graph.h"
#include "scheduler/domain/instruction_builder.h"

namespace fusewright {

// The division that `node` rounds to bfloat16, if its divisor is a broadcast reduction result; else null.
const Node* find_division_by_reduction(const Graph& graph, const Node& node);

// Both operands must be exact in bfloat16.
InstructionId bfloat16_quotient(InstructionBuilder& builder, InstructionId dividend, InstructionId divisor);

}  // namespace fusewright
