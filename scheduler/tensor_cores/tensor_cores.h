// What follows from a tile on tensor cores.
//
// A *chunk* is the terms that a warp covers with one fragment in each lane. In each step of the serial loop,
// each warp takes `unroll` adjacent chunks of its rows. The warps then add their sums in shared memory, and
// the tile's splits deal the results to the threads. The blocks of a cluster, or of a split reduction, take
// the steps in turn.
#pragma once

#include "scheduler/tensor_cores/fragments.h"

namespace fusewright {

inline constexpr int kMaxChunksInFlight = 8;  // the greatest `unroll`

struct TensorCoreShape {
  int row_warps = 1;
  int row_slots = 1;  // a thread's fragments of the matrix, in one chunk
  int warp_rows = 1;
  int block_rows = 1;
  int block_columns = 1;  // that exist, rounded up to a power of two or a multiple of 8
  int column_tiles = 1;
  int step_chunks = 1;  // of a block
  int64_t chunks = 1;
  int64_t steps = 1;
  int64_t block_steps = 1;  // the most that one block takes

  // In shared memory, the distance between two columns' sums. The padding avoids bank conflicts.
  int pitch() const { return block_rows + 4; }
  // The floats that the warps with the same terms write there.
  int warp_sums() const { return block_columns * pitch(); }
};

TensorCoreShape tensor_core_shape(const Domain& domain, const Tile& tile);

// How a block goes over its columns of the thin operand before the loop, to compute their statistics or to
// stage them. A *team* of whole warps takes one column at a time, and each of its threads takes fragments.
struct ColumnTeams {
  ColumnTeams(const Domain& domain, const Tile& tile, const TensorCoreShape& shape);

  int count;
  int threads;                  // of one team
  int turns;                    // the columns of one team
  int64_t statistic_fragments;  // of a column
  int statistic_unroll;         // those that a thread loads at once
  int64_t statistic_steps;
  int64_t staged_fragments;  // of a column, for this block's steps
  int64_t staged_unroll;     // a thread loads its whole share at once
};

// The first product that has the same thin operand as this one.
int first_with_thin_operand(const Domain& domain, int product);

}  // namespace fusewright
