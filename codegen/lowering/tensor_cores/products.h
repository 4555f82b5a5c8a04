// Lowers the serial loop of a kernel on tensor cores (scheduler/tensor_cores/tensor_cores.h). It leaves each
// sum in its register as a reduction does, so the passes after it are lowered like any others.
#pragma once

#include "codegen/lowering/collectives.h"
#include "codegen/lowering/tensor_cores/fragments.h"
#include "codegen/lowering/tensor_cores/thin_operand.h"
#include "scheduler/tensor_cores/tensor_cores.h"

namespace fusewright {

class ProductLowering : LoweringContext {
 public:
  explicit ProductLowering(const LoweringContext& lowering);

  // The coordinates of the warp and the lane. They come before the others.
  Block declarations();
  // Asks L2 for the first step of the matrix. It may come before the wait for the previous kernel.
  Block prefetch();
  // The statistics of the thin operand, and its staging.
  Block prologue() { return prepared_.prepare(); }
  Block sums(Collectives& collectives);

 private:
  bool divides_steps() const { return tile.cluster() > 1 || !coordinates.block_along(kTermDim).empty(); }
  Expr first_step() const {
    return (coordinates.block_along(kTermDim) + coordinates.thread_along(kTermDim)).or_zero();
  }
  Expr column_in_block() const;
  Block for_chunks(const Expr& step, Block body);
  Block for_rows(Block body);
  Block for_columns(Block body);
  Block prefetch_step(const Expr& step);
  Block declare_loads(const std::string& prefix) const;
  Block load_step(const std::string& prefix, const Expr& step);
  Block thin_fragments();
  Block multiply();
  Block await_prologue();
  Block serial_loop();
  Block add_over_warps();

  const TensorCoreTile& cores_;
  TensorCoreShape shape_;
  FragmentLowering matrix_;
  FragmentLowering thin_;
  ThinOperandLowering prepared_;
};

}  // namespace fusewright
