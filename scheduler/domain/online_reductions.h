// Lowers the second result of an online reduction, which is computed in the same loop as the first. Each
// function takes a Reduce over the same terms as the first, with `pivot` set to the first's result.
#pragma once

#include <utility>

#include "scheduler/domain/instruction_builder.h"

namespace fusewright {

// sum(exp(v - max v)).
InstructionId sum_of_exponentials(InstructionBuilder& builder, Instruction sum);
// sum((v - mean v)^2), and the running count of terms, whose total is `elements`.
std::pair<InstructionId, InstructionId> sum_of_squares(InstructionBuilder& builder, Instruction sum,
                                                       int64_t elements);
// For argmin and argmax: the least `position` at which the term equals the extreme.
InstructionId first_position(InstructionBuilder& builder, Instruction first, const Index& position);

}  // namespace fusewright
