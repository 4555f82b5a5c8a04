// The entry to lowering: turns one domain under one tile into a function of the loop IR.
#pragma once

#include <vector>

#include "codegen/kernel.h"
#include "codegen/loop_ir.h"

namespace fusewright {

struct BodyOptions {
  ShapeForm form = ShapeForm::Static;
  // The kernel lets the next one start, and itself waits until the previous one has finished.
  bool is_dependent_launch = false;
  // The body is one member of a horizontal fusion. The kernel that calls it passes the number of the block
  // within the member as `block_index`.
  bool is_member = false;
};

struct LoweredBody {
  Function function;  // without a name
  std::vector<Argument> arguments;
};

LoweredBody lower_body(const Body& body, const BodyOptions& options);

}  // namespace fusewright
