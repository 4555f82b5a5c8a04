// What follows from a tile on tensor cores.
//
// A *chunk* is the terms that a warp covers with one fragment in each lane. In each step of the serial loop,
// each warp takes `unroll` adjacent chunks of its rows. The warps then add their sums in shared memory, and
// the tile's splits deal the results to the threads.
#pragma once

#include "scheduler/tensor_cores/fragments.h"

namespace fusewright {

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

  // In shared memory, the distance between two columns' sums. The padding avoids bank conflicts.
  int pitch() const { return block_rows + 4; }
  // The floats that the warps with the same terms write there.
  int warp_sums() const { return block_columns * pitch(); }
};

TensorCoreShape tensor_core_shape(const Domain& domain, const Tile& tile);

}  // namespace fusewright
