// Lowers the scatters that combine, and so need atomics.
#pragma once

#include <memory>

#include "codegen/lowering/access.h"

namespace fusewright {

// The strategies Atomic and Binned of scheduler/tiling/access_strategy.h.
std::unique_ptr<AccessLowering> make_atomic_writes(const LoweringContext& lowering);
std::unique_ptr<AccessLowering> make_binned_writes(const LoweringContext& lowering);

}  // namespace fusewright
