// Lowers a chain's serial loop, and the merges after it (scheduler/tensor_cores/chains.h). All arithmetic on
// the running results is that of their combiners.
#pragma once

#include "codegen/lowering/collectives.h"
#include "codegen/lowering/tensor_cores/fragments.h"
#include "scheduler/tensor_cores/chains.h"

namespace fusewright {

// A combiner's formulas (ir/combiners.h), for the second result of one reduction of a chain.
class OnlineFormulas {
 public:
  OnlineFormulas(const Domain& domain, InstructionId second)
      : how_(domain.graph[domain.roots[domain.instructions[second].root]].as<Reduce>()) {}

  // The term of a score, or its first factor, given the max so far.
  Expr lifted(const Expr& score, const Expr& max) const;
  // The total, once the max has gone from one value to another.
  Expr rescaled(const Expr& total, const Expr& from, const Expr& to) const;
  // The power of two by which the weights are multiplied to suit a type's range, and their sums later
  // divided.
  double weight_scale(DType type) const;

 private:
  const Reduce& how_;
};

// The loop leaves each warp's results in these arrays, by tile of columns. A total is spread over the lanes
// of its group.
inline Expr running_max() { return var("running_max"); }
inline Expr running_total(int number) { return var("total", number); }
inline Expr running_sums() { return var("sums"); }
inline Expr float_literal(double value) { return literal(Scalar::real(value), DType::Float32); }

class ChainLowering : LoweringContext {
 public:
  explicit ChainLowering(const LoweringContext& lowering);

  // The coordinates of the warp and the lane. They come before the other two.
  Block declarations();
  // Asks L2 for the first steps of both matrices. It may come before the wait for the previous kernel.
  Block prefetch();
  Block serial_loop();

 private:
  // Which of a chunk's loads are meant: the two matrices', and those that the scores need.
  struct Loads {
    bool inner = false;
    bool scores = false;
    bool outer = false;
  };

  Expr chunks() { return parameters.size("chunks", shape_.chunks, true); }
  Expr chunk_stride() { return parameters.size("stride", shape_.parts * shape_.warps, true); }
  Statement set_coordinate(int dim, const Expr& value, int64_t count, int64_t covered);
  Block for_inner_chunks(Block body);
  Block for_inner_matrix(const Expr& chunk, Block body);
  Block for_outer_matrix(const Expr& chunk, Block body);
  Block for_columns(Block body);
  Block for_scores(const Expr& chunk, Block body);
  Block load(const Expr& chunk, Loads loads);
  Block compute_inner_thin();
  Block inner_product();
  Block scores();
  Block update_statistics();
  Block outer_product();

  const Chain& chain_;
  const TensorCoreTile& cores_;
  ChainShape shape_;
  FragmentLowering inner_matrix_;
  FragmentLowering inner_thin_;
  FragmentLowering scores_;
  FragmentLowering outer_matrix_;
};

// Merges what the loop has left, over the warps and then over a cluster. It leaves each result in its
// register as a reduction does, so the passes after it are lowered like any others.
Block merge_chain_results(const LoweringContext& lowering, Collectives& collectives);

}  // namespace fusewright
