// Division by a value that many elements share. A division costs ten instructions and a branch, so these
// forms take the divisor's reciprocal once.
#pragma once

#include "ir/graph.h"
#include "scheduler/domain/instruction_builder.h"

namespace fusewright {

// Whether the node divides by a broadcast result of a reduction.
bool is_division_by_reduction(const Graph& graph, const Node& node);
// Both operands must be exact in bfloat16. Multiplying by the reciprocal then gives the bits of a division.
InstructionId bfloat16_quotient(InstructionBuilder& builder, InstructionId dividend, InstructionId divisor);

// Whether the node divides float32s by a value that is the same along its last axis, or for many elements.
bool has_shared_divisor(const Graph& graph, const Node& node);
// The product with the reciprocal, corrected by its remainder (Markstein's method). It has the bits of a
// division, except that a quotient below 2^-100 may be two units in the last place off.
InstructionId shared_quotient(InstructionBuilder& builder, InstructionId dividend, InstructionId divisor);

}  // namespace fusewright
