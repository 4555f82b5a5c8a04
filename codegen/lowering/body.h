// The entry to lowering: turns one domain under one tile into a function of the loop IR.
#pragma once

#include <vector>

#include "codegen/kernel.h"
#include "codegen/loop_ir.h"

namespace fusewright {

struct BodyOptions {
  ShapeForm form = ShapeForm::Static;
  bool is_dependent_launch = false;
  // The body is one member of a horizontal fusion. The kernel that calls it passes the number of the block
  // within the member as `block_index`.
  bool is_member = false;
  bool waits = false;  // the body makes the calls of dependent_launch(), and not its caller
};

struct LoweredBody {
  Function function;  // without a name
  std::vector<Argument> arguments;
};

LoweredBody lower_body(const Body& body, const BodyOptions& options);
// Programmatic dependent launch: runs `early`, waits until the previous kernel has finished, and lets the
// next one start.
Block dependent_launch(Block early = {});

}  // namespace fusewright
