// The second result of each paired reduction. Each function takes a reduction over the same terms as the
// first, whose pivot is the first result.
#pragma once

#include <utility>

#include "scheduler/domain/instruction_builder.h"

namespace fusewright {

InstructionId sum_of_exponentials(InstructionBuilder& list, Instruction sum);
// Gives the count of the terms too, which in the end is `elements`.
std::pair<InstructionId, InstructionId> sum_of_squares(InstructionBuilder& list, Instruction sum,
                                                       int64_t elements);
InstructionId first_position(InstructionBuilder& list, Instruction first, const Index& position);

}  // namespace fusewright
