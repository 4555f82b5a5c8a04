// Flattens a kernel's loop axes into the few dimensions that a tile maps to the GPU.
#pragma once

#include <vector>

#include "scheduler/domain/axes.h"
#include "scheduler/domain/domain.h"

namespace fusewright {

struct Dimensions {
  Shape extents;
  Indices axes;                      // each loop axis, in terms of its dimension's coordinate
  std::vector<DimSet> loop_dims;     // by root
  std::vector<DimSet> reduced_dims;  // by root; scanned ones too
};

// Axes that have the same role in every root (kept, reduced, scanned or absent) form one dimension, in the
// memory order of the largest access. A dimension is then *cut* in two, up to kMaxDimensions, where that lets
// a tile do better: for example where another large access is contiguous, so that both can be vectorized.
// Throws Refused.
Dimensions arrange_dimensions(const Domain& domain, const LoopAxes& axes);

// Whether a CPU's scatter replaces elements, so that the last update in row-major order must win. The
// dimensions then follow that order, and not memory.
bool replaces_in_order(const Domain& domain);

}  // namespace fusewright
