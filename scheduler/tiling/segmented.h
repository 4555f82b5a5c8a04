// The shared-memory layout of a segmented reduction. A block builds a reduction tree over one chunk of the
// values, and reads each row's result from a few of its nodes.
#pragma once

#include "scheduler/device.h"
#include "scheduler/domain/domain.h"

namespace fusewright {

inline constexpr int kTreeRadix = 16;  // must match RowTree in codegen/device/
inline constexpr int64_t kMaxTreeColumns = 32;

int smallest_segmented_block(const Device& device);
// The elements that one block reduces, over all its columns.
int64_t segmented_block_elements(DType type, const Device& device);

// A block has one tree for each column.
struct TreeLayout {
  int dim = 0;     // the reduced dimension
  int groups = 1;  // of threads, each with its own columns
  int columns = 1;
  int slots = 0;  // shared-memory elements per tree
};

TreeLayout lay_out_trees(const Instruction& segments, const Tile& tile);

inline bool is_segmented(const Instruction& instruction) {
  return instruction.kind == InstructionKind::SegmentedReduce;
}
bool has_segmented_reduction(const Domain& domain);

}  // namespace fusewright
