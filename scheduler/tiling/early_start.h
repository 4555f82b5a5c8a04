// Under dependent launch, a kernel's first blocks start while the previous kernel drains, and must then wait
// for it. In an *early start* they first ask L2 for what they will load, so that DRAM does not go idle
// between the two kernels. L2 is coherent, so that is safe whatever the previous kernel writes.
#pragma once

#include <vector>

#include "scheduler/device.h"
#include "scheduler/domain/domain.h"
#include "scheduler/tile.h"

namespace fusewright {

struct EarlyLoad {
  InstructionId load = kNoInstruction;
  Index offset;              // tiled (vectorization.h): of the first element of each of a thread's vectors
  int64_t vector_bytes = 0;  // from one thread's offset to the next one's
};

// The loads of `tile.early_tensors` that are large, and whose addresses depend on no data.
std::vector<EarlyLoad> early_loads(const Domain& domain, const Tile& tile);

// Sets the tile's `early_tensors`, to some of the candidates, and its `early_blocks`.
void plan_early_start(const Domain& domain, const Device& device, const TensorSet& candidates, Tile& tile);

}  // namespace fusewright
