// Lowers one pass (scheduler/tiling/pass_groups.h). Its loads come first. Each other value is computed in a
// nest of only those loops in which it varies. The pass ends in its *sinks*: the reductions, scans and writes
// that consume those values.
#pragma once

#include "codegen/lowering/access.h"
#include "codegen/lowering/collectives.h"
#include "scheduler/tiling/pass_groups.h"

namespace fusewright {

void lower_pass(const LoweringContext& lowering, const Accesses& accesses, Collectives& collectives,
                Block& block, const Pass& pass, bool in_loop);

}  // namespace fusewright
