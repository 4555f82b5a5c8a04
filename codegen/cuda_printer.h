// Prints the loop IR as CUDA C. No other part of codegen makes a kernel's text.
#pragma once

#include <span>
#include <string>

#include "codegen/loop_ir.h"

namespace fusewright {

// A whole translation unit: the device helpers that the functions use, then the functions in order.
std::string print_cuda(std::span<const Function> functions);

}  // namespace fusewright
