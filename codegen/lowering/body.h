// Lowers one domain under one tile to the loop IR.
#pragma once

#include <string>
#include <vector>

#include "codegen/kernel.h"
#include "codegen/loop_ir.h"

namespace fusewright {

struct BodyOptions {
  Form form = Form::Static;
  bool is_dependent_launch = false;
  // It shares a kernel, which does the waiting and passes it the number of its block as `block_index`.
  bool is_member = false;
};

struct LoweredBody {
  Function function;  // without a name
  std::vector<Argument> arguments;
};

LoweredBody lower_body(const Body& body, const BodyOptions& options);
// Lets the next kernel be launched, and waits until the one before has finished.
void append_dependent_launch(Block& block);

}  // namespace fusewright
