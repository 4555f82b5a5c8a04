// Times the kernels of an executable, for reports.
#pragma once

#include <optional>
#include <vector>

#include "runtime/executable.h"

namespace fusewright {

// The microseconds of each kernel in turn, on zero-filled scratch memory that starts outside L2. A time is
// empty where the GPU has no memory to spare.
std::vector<std::optional<double>> time_kernels(const Executable& executable, int ordinal);

}  // namespace fusewright
