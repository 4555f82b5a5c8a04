// The sum and the difference of a butterfly, as in a Hadamard transform.
#pragma once

#include "scheduler/domain/instruction_builder.h"

namespace fusewright {

// `where(condition, chosen, otherwise)` as one fma with a factor of 1 or -1, if one of the two is a sum of
// floats and the other their difference. The bits are the same. Otherwise kNoInstruction.
InstructionId signed_sum(InstructionBuilder& builder, InstructionId condition, InstructionId chosen,
                         InstructionId otherwise);

}  // namespace fusewright
