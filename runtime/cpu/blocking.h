// Cuts a kernel's loops into blocks that fit the cache: the CPU's counterpart of a tile.
#pragma once

#include <vector>

#include "scheduler/domain/domain.h"

namespace fusewright::cpu {

// A block is a box of the domain's points. A value holds one element for each point of the box along its own
// dimensions, densely, with lower dimensions varying faster.
struct Blocking {
  Shape extents;
  Shape block;  // the box's size along each dimension; the last box along one may be smaller
  // The dimensions that have several blocks, grouped into nested loops, the outermost first.
  std::vector<DimSet> loops;
  DimSet reversed = 0;  // those whose blocks are visited from the last to the first

  int64_t block_points(DimSet dims) const;
  int64_t blocks_along(int dim) const { return ceil_div(extents[dim], block[dim]); }
  int64_t iterations(DimSet dims) const;
};

// The same kernel, with its dimensions split until indices need no division, as far as that is possible. They
// are then numbered so that a long and contiguous one varies fastest.
Domain with_block_dimensions(const Domain& domain);

// For a domain from the function above. Blocks have about `points` points, or a few times that to hold whole
// rows.
Blocking choose_blocking(const Domain& domain, int64_t points);

}  // namespace fusewright::cpu
