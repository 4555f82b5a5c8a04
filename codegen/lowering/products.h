// Lowers the serial loop of a kernel on tensor cores (scheduler/tensor_cores/tensor_cores.h). It leaves each
// sum in its register as a reduction does, so the passes after it are lowered like any others.
#pragma once

#include "codegen/lowering/fragments.h"
#include "scheduler/tensor_cores/tensor_cores.h"

namespace fusewright {

class ProductLowering : LoweringContext {
 public:
  explicit ProductLowering(const LoweringContext& lowering);

  // The coordinates of the warp and the lane. They come before the other two.
  Block declarations();
  // Asks L2 for the first step of the matrix. It may come before the wait for the previous kernel.
  Block prefetch();
  Block sums();

 private:
  Expr first_step() const { return coordinates.block_along(kTermDim).or_zero(); }
  Expr clamped(const Expr& coordinate, int dim, int width, int64_t per_block);
  Block for_chunks(const Expr& step, Block body);
  Block for_rows(Block body);
  Block for_columns(Block body);
  Block declare_loads(const std::string& prefix) const;
  Block load_step(const std::string& prefix, const Expr& step);
  Block multiply();
  Block serial_loop();
  Block add_over_warps();

  const TensorCoreTile& cores_;
  TensorCoreShape shape_;
  FragmentLowering matrix_;
  FragmentLowering thin_;
};

}  // namespace fusewright
