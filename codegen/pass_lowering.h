// Lowers one pass: its loads first, then loop nests that compute each value no more often than it varies.
#pragma once

#include "codegen/combining.h"
#include "scheduler/stages.h"

namespace fusewright {

struct Lowering {
  const Domain& domain;
  const Tile& tile;
  Parameters& parameters;
  Coordinates& coordinates;
  Registers& registers;
  Combining& combining;
};

void lower_pass(const Lowering& lowering, Block& block, const Pass& pass, bool in_loop);

// Declares an array that fits the load's register, and loads into it.
void declare_loaded(const Lowering& lowering, Block& block, ValueId load, Part part, const std::string& name);
void lower_load(const Lowering& lowering, Block& block, ValueId load, Part part, const std::string& name);

}  // namespace fusewright
