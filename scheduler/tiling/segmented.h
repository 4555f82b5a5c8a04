// How a block reduces one chunk of a segmented reduction's values, through trees in shared memory.
#pragma once

#include "scheduler/device.h"
#include "scheduler/domain/domain.h"

namespace fusewright {

inline constexpr int kTreeRadix = 16;  // as in the device's RowTree
inline constexpr int64_t kMaxTreeColumns = 32;

int smallest_segmented_block(const Device& device);
// The values that one block takes, over all its columns.
int64_t segmented_block_elements(DType type, const Device& device);

// A block has one tree for each column.
struct TreeLayout {
  int dim = 0;     // of the values
  int groups = 1;  // of threads, each with its own columns
  int columns = 1;
  int slots = 0;  // of one tree
};

TreeLayout lay_out_trees(const Instruction& segments, const Tile& tile);

inline bool is_segments(const Instruction& value) { return value.kind == InstructionKind::Segments; }
bool has_segments(const Domain& domain);

}  // namespace fusewright
