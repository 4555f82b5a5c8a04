// Lowers a segmented reduction: one over rows of varying length, which a table of splits marks in a flat list
// of values. Each block takes one chunk of the values and builds a reduction tree over it in shared memory.
// Its threads then divide up the rows that overlap the chunk. device/segmented.cuh has the helpers.
#pragma once

#include "codegen/lowering/access.h"

namespace fusewright {

std::unique_ptr<AccessLowering> make_tree_writes(const LoweringContext& lowering);

}  // namespace fusewright
