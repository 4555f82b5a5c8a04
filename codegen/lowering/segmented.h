// Lowers a reduction over ragged rows: a block stages its chunk of values in shared memory, and its threads
// then share out the rows that meet the chunk.
#pragma once

#include "codegen/lowering/pass.h"
#include "scheduler/tiling/segmented.h"

namespace fusewright {

// Looks for the chunk's first row, while the loads are still in flight.
void open_segments(const Lowering& lowering, Block& block, InstructionId id);
// Takes in the current element.
void stage_segments(const Lowering& lowering, Block& block, InstructionId id);
void close_segments(const Lowering& lowering, Block& block, InstructionId id);

}  // namespace fusewright
