// What follows from the tile of a chain (domain/chains.h).
//
// Every warp has all rows, and its own chunks of the terms. For each chunk it computes the scores, updates
// its running results, and multiplies the weights by the values. Then the warps of a block merge their
// results through shared memory, and so do the blocks of a cluster.
//
// The tile's splits deal the results to the threads, one column to each. A cluster's blocks divide the terms
// in the loop, and the rows after it, so the splits have the cluster along the rows.
#pragma once

#include "scheduler/domain/chains.h"
#include "scheduler/tensor_cores/fragments.h"

namespace fusewright {

// The instruction's two groups of eight rows are each a tile of columns in the inner product.
inline constexpr int kMaxChainColumnTiles = 2;

struct ChainShape {
  int warps = 1;
  int cluster = 1;
  int64_t parts = 1;  // the blocks that divide the terms: of a cluster, or of a split reduction
  int64_t chunks = 1;
  int chunk_terms = 1;
  int inner_slots = 1;   // in one chunk, the rows of the inner matrix that a thread loads
  int inner_chunks = 1;  // and its fragments in each of them
  int row_slots = 1;     // a thread's fragments of the outer matrix, in one chunk
  int rows = 1;          // rounded up to whole fragments for every lane
  int column_tiles = 1;
  int block_columns = 1;
  // With one tile of columns, the instruction's two groups of rows have the thin operand's even and odd inner
  // chunks, which halves its registers. Each has a sum of its own, whose other group is unused.
  int inner_sums = 1;
  int thin_operands = 1;  // of the instruction, that hold the inner thin operand
  int merged_rows = 1;    // of one thread, when the block merges its warps

  int64_t steps() const { return ceil_div(chunks, parts * warps); }
  // In shared memory, the distance between two columns' sums. The padding avoids bank conflicts.
  int pitch() const { return rows + 4; }
};

ChainShape chain_shape(const Domain& domain, const Tile& tile);
int chain_shared_bytes(const Domain& domain, const Tile& tile);

}  // namespace fusewright
