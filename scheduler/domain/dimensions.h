// Flattens a kernel's loop axes into the few dimensions that a tile splits.
#pragma once

#include <vector>

#include "scheduler/domain/axes.h"
#include "scheduler/domain/domain.h"

namespace fusewright {

struct Dimensions {
  Shape extents;
  Indices axes;                   // each loop axis, as a digit of its dimension's coordinate
  std::vector<DimSet> loop_dims;  // by root
  std::vector<DimSet> across;     // by root
};

// Axes that every root treats alike share a dimension, in the memory order of the largest access. A
// dimension is cut where another large access is contiguous, so that each can have its vectors.
Dimensions arrange_dimensions(const Domain& domain, const LoopAxes& axes);

// How far an offset moves when one variable goes from 0 to 1.
int64_t first_step(const Index& offset, int variable);

}  // namespace fusewright
