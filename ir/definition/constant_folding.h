// Arithmetic on scalars during binding, with the meaning that ir/ops.h gives each operation.
#pragma once

#include <span>

#include "ir/ops.h"

namespace fusewright {

// The operations that shapes are computed with. Kernels compute the others.
bool can_fold(Op op);
// `type` is the operands'.
Scalar fold(Op op, DType type, std::span<const Scalar> operands);

}  // namespace fusewright
