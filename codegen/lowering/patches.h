// Lowers the loads that are served from patches (scheduler/tiling/patches.h).
#pragma once

#include <map>
#include <memory>

#include "codegen/lowering/access.h"

namespace fusewright {

using PatchesByLoad = std::map<InstructionId, std::shared_ptr<const Patch>>;

std::unique_ptr<AccessLowering> make_patched_loads(const LoweringContext& lowering, PatchesByLoad patches);

}  // namespace fusewright
