// Where each step's outputs get their memory: from the host, or from an input that dies at that step.
#pragma once

#include <vector>

#include "runtime/compile.h"

namespace fusewright {

struct BufferAssignment {
  BufferId buffer = 0;
  // A buffer of the same layout that only kernels have seen. Its handle passes on, and is not released.
  std::optional<BufferId> inherited;
  // Else the first of these that the host gives up, if any. No other provision lists them.
  std::vector<BufferId> donors;
  int64_t bytes = 0;
};

// Stands for a step's own `allocate` and `release`.
struct StepMemory {
  std::vector<BufferAssignment> assignments;
  std::vector<BufferId> release;
};

std::vector<StepMemory> arrange_memory(const PlannedKernels& planned);

}  // namespace fusewright
