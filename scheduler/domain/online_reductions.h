// Lowers the second result of an online reduction (ir/combiners.h), in the same loop as the first.
#pragma once

#include <array>

#include "scheduler/domain/instruction_builder.h"

namespace fusewright {

// `first` is the Reduce instruction of the first result. `operands` and `position` are those of the current
// element, one of `count`. Gives the first result, the second, and the running count if the combiner has one.
std::array<InstructionId, 3> lower_online_reduction(InstructionBuilder& builder, const Reduce& how,
                                                    InstructionId first, std::vector<InstructionId> operands,
                                                    const Index& position, int64_t count);

}  // namespace fusewright
