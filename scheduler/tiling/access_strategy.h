// How each load or write of a kernel reaches memory. A strategy is planned here, costed in
// cost/access_costs.cpp, and lowered by an AccessLowering in codegen/lowering/.
#pragma once

#include <variant>

#include "scheduler/tiling/segmented.h"
#include "scheduler/tiling/staging.h"

namespace fusewright {

// Each thread accesses its own elements in global memory, as vectors where it can.
struct Direct {};

using AccessStrategy = std::variant<Direct, Staging, TreeLayout>;

// `contiguous_dims` come from the access's AccessPattern (cost/pass_summary.h).
inline AccessStrategy plan_access(const Domain& domain, const Tile& tile, const Instruction& access,
                                  const std::vector<ContiguousDim>& contiguous_dims) {
  if (is_segmented(access)) return lay_out_trees(access, tile);
  if (!contains(tile.staged, access.tensor)) return Direct{};
  const std::optional<Staging> staging = plan_staging(domain, tile, access, contiguous_dims);
  return staging ? AccessStrategy(*staging) : Direct{};
}

}  // namespace fusewright
