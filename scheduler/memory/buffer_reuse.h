// Finds the outputs of a kernel that can reuse the buffer of an input that it is the last to read.
#pragma once

#include <vector>

#include "scheduler/plan.h"

namespace fusewright {

// Both buffers have the same type and span. Each element of `from` is read only by the thread that stores
// that element of `to`, and before the store, so the kernel needs no change.
struct Reuse {
  BufferId from = 0;  // the step releases it
  BufferId to = 0;    // the step allocates it
};

// All such pairs under one of the step's schedules. A buffer may be in several, but only one can be used.
std::vector<Reuse> find_reuses(const Plan& plan, const Step& step, const Schedule& schedule);

}  // namespace fusewright
