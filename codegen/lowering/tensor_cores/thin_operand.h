// Lowers what a block on tensor cores does with its thin operand before the serial loop: it computes the
// statistics, and may stage the operand in shared memory. scheduler/tensor_cores/tensor_cores.h has the teams
// of threads that do so.
#pragma once

#include <vector>

#include "codegen/lowering/tensor_cores/fragments.h"
#include "scheduler/tensor_cores/tensor_cores.h"

namespace fusewright {

class ThinOperandLowering : LoweringContext {
 public:
  ThinOperandLowering(const LoweringContext& lowering, const TensorCoreShape& shape, FragmentLowering& thin);

  // The coordinates of the team. They come before all else.
  Block declarations() const;
  // Asks L2 for what will be staged.
  Block prefetch();
  // Leaves the statistics and the staged operand in shared memory. They may be read after a block barrier.
  Block prepare();

  const std::vector<InstructionId>& statistics() const { return statistics_; }
  // These two take the number of a column in the block.
  Expr read_statistic(InstructionId statistic, const Expr& column) const;
  // Fills `pairs` with the thread's fragment of a chunk, which is counted among those of the block's steps.
  Expr read_staged(int product, const Expr& chunk, const Expr& column, const Expr& pairs) const;

 private:
  bool has_teams() const { return tile.tensor_cores.stages_thin || !statistics_.empty(); }
  int team_warps() const;
  int fragment_words() const;
  Expr staged_place(int product, const Expr& chunk, const Expr& column, const Expr& lane) const;
  Block for_turns(Block body);
  Block for_staged(Block body);
  Block known_statistics(InstructionId before) const;
  Block compute_statistic(InstructionId id);
  Block stage();

  const TensorCoreShape& shape_;
  ColumnTeams teams_;
  FragmentLowering& thin_;
  std::vector<InstructionId> statistics_;
};

}  // namespace fusewright
