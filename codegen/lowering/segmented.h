// Lowers a segmented reduction: one over rows of varying length, which a table of splits marks in a flat list
// of values. Each block takes one chunk of the values and builds a reduction tree over it in shared memory.
// Its threads then divide up the rows that overlap the chunk. device/segmented.cuh has the helpers.
#pragma once

#include "codegen/lowering/pass.h"
#include "scheduler/tiling/segmented.h"

namespace fusewright {

class SegmentedReduction : Lowering {
 public:
  SegmentedReduction(const Lowering& lowering, InstructionId id);

  // Searches for the row in which the chunk starts, while the loads are still in flight.
  void begin(Block& block) const;
  // Keeps the current element for the tree.
  void accumulate(Block& block) const;
  // Builds the trees, and reduces and writes the rows.
  void finish(Block& block) const;

 private:
  Expr variable(const char* stem) const { return var(stem, '_', id_); }
  Expr current_term() const { return variable("terms")[coordinates.iteration(all_)]; }
  Expr thread() const { return coordinates.thread_along(trees_.dim).or_zero(); }
  Expr chunk_number() const;
  Expr own_tree() const;

  // The table of splits, as the helpers take it.
  struct Splits {
    Expr table, stride, rows;
  };
  Splits splits() const;

  InstructionId id_;
  const Instruction& value_;
  TreeLayout trees_;
  const Split& along_;  // how the tile splits the values
  Nest all_;            // the loops over values and columns
  Nest columns_;        // and over columns alone
};

}  // namespace fusewright
