// The shared-memory layout of a segmented reduction. A block builds a reduction tree over one chunk of the
// values, and reads each row's result from a few of its nodes.
#pragma once

#include <optional>

#include "scheduler/device.h"
#include "scheduler/domain/domain.h"

namespace fusewright {

inline constexpr int kTreeRadix = 16;  // must match RowTree in codegen/device/
inline constexpr int64_t kMaxTreeColumns = 32;

int smallest_segmented_block(const Device& device);
// The elements that one block reduces, over all its columns.
int64_t segmented_block_elements(DType type, const Device& device);

// The access strategy of a segmented reduction's write. A block has one tree for each column.
struct TreeLayout {
  int dim = 0;     // the reduced dimension
  int groups = 1;  // of threads, each with its own columns
  int columns = 1;
  int tree_size = 0;  // in elements, with padding
};

TreeLayout lay_out_trees(const Instruction& segments, const Tile& tile);

inline bool is_segmented(const Instruction& instruction) {
  return instruction.kind == InstructionKind::SegmentedReduce;
}

// A segmented reduction's constraint on the tile: a block takes one chunk, of as many columns as fit.
struct ChunkRule {
  int dim = 0;  // along the values
  int64_t chunk = 0;
  int64_t max_columns = 1;
  bool is_possible = true;  // false if the kernel has another kind of reduction, or another chunk

  bool allows(const Domain& domain, const Tile& tile) const;
};

// Nothing if the domain has no segmented reduction.
std::optional<ChunkRule> chunk_rule(const Domain& domain, const Device& device);

}  // namespace fusewright
