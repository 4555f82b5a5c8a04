// Lowers the second result of an online reduction (ir/combiners.h), in the same loop as the first.
#pragma once

#include <array>

#include "scheduler/domain/instruction_builder.h"

namespace fusewright {

// `first` is the first result's Reduce. `operands` and `position` are the current element's, and `count` is
// the length of the reduction. Returns both results, and the running count if the combiner needs one.
std::array<InstructionId, 3> lower_online_reduction(InstructionBuilder& builder, const Reduce& how,
                                                    InstructionId first, std::vector<InstructionId> operands,
                                                    const Index& position, int64_t count);

}  // namespace fusewright
