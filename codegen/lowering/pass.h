// Lowers one pass: the part of a kernel between two collectives. Its loads come first. Each other value is
// computed in a nest of only those loops in which it varies. The pass ends in its *sinks*: the reductions,
// scans and writes that consume those values.
#pragma once

#include "codegen/lowering/collectives.h"
#include "codegen/lowering/staging.h"
#include "scheduler/tiling/pass_groups.h"

namespace fusewright {

// The state that all passes of one kernel body use.
struct Lowering {
  const Domain& domain;
  const Tile& tile;
  Parameters& parameters;
  Coordinates& coordinates;
  Registers& registers;
  Collectives& collectives;
  StagedAccesses& staging;

  // Declares the registers of these loads and fills them. A staged one must have been fetched.
  void lower_loads(Block& block, const std::vector<InstructionId>& loads, Part part) const;
  // The two halves of that, for one load and any array of its register's shape.
  Statement declare_loaded(InstructionId load, Part part, const Expr& array) const;
  Block load_into(InstructionId load, Part part, const Expr& array) const;
};

void lower_pass(const Lowering& lowering, Block& block, const Pass& pass, bool in_loop);

}  // namespace fusewright
