// Index-set splitting: cuts a kernel's loops where its joins and pads change operands. In each box, the
// choice is a constant, so only the chosen operand is computed.
#pragma once

#include <vector>

#include "scheduler/domain/domain.h"

namespace fusewright::cpu {

// Kernels that together do this one's work, in any order. There is just one where cutting would not pay.
std::vector<Domain> split_into_boxes(const Domain& domain);

}  // namespace fusewright::cpu
