// Constant folding of scalars during binding, which turns expressions on sizes into numbers. The semantics
// are those of ir/ops.h.
#pragma once

#include <span>

#include "ir/ops.h"

namespace fusewright {

// True for the operations that sizes may be computed with. Only kernels compute the others.
bool can_fold(Op op);
constexpr bool can_fold(DType type) { return !is_narrow_float(type) && !is_encoded(type); }
// `type` is the type of the operands.
Scalar fold(Op op, DType type, std::span<const Scalar> operands);

}  // namespace fusewright
