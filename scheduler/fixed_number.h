// A by-value tensor of a kernel may be a number that the plan itself gives, and no input. That is how the
// stream of random bits reaches a kernel, so that layers which differ only in their streams share their code.
#pragma once

#include "scheduler/plan.h"

namespace fusewright {

// In place of a location's buffer. Its byte offset is then the number, an int64.
inline constexpr BufferId kFixedNumber = kWorkspace - 1;

}  // namespace fusewright
