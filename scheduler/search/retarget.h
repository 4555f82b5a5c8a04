// For the plan cache: adapts a domain's tiles to one that differs only in its extents, without a search.
#pragma once

#include <optional>

#include "scheduler/plan.h"
#include "scheduler/search/tile_search.h"

namespace fusewright {

// Changes the grid, and counts occupancy and shared memory again. Nothing if the new extents allow other
// vector widths, or if a dimension held in registers does not fit the tile. Without `may_idle`, also nothing
// if a smaller unroll factor would hold that dimension.
std::optional<RankedTile> retarget_tile(const Body& old, const Domain& domain, const Device& device,
                                        bool may_idle);

}  // namespace fusewright
