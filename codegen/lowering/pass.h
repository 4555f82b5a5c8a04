// Lowers one pass: its loads first, then loop nests that compute each value no more often than it varies.
#pragma once

#include "codegen/lowering/collectives.h"
#include "codegen/lowering/staging.h"
#include "scheduler/tiling/pass_groups.h"

namespace fusewright {

struct Lowering {
  const Domain& domain;
  const Tile& tile;
  Parameters& parameters;
  Coordinates& coordinates;
  Registers& registers;
  Combining& combining;
  StagedAccesses& staged_accesses;
};

void lower_pass(const Lowering& lowering, Block& block, const Pass& pass, bool in_loop);

// Declares the registers of these loads and fills them. A relayed one must have been fetched.
void lower_loads(const Lowering& lowering, Block& block, const std::vector<InstructionId>& loads, Part part);
// Declares an array that fits the load's register, and loads into it.
void declare_loaded(const Lowering& lowering, Block& block, InstructionId load, Part part,
                    const std::string& name);
void lower_load(const Lowering& lowering, Block& block, InstructionId load, Part part,
                const std::string& name);

}  // namespace fusewright
