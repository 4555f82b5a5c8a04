// Fits a tile that was chosen for one domain to another that differs only in its extents.
#pragma once

#include <optional>

#include "scheduler/plan.h"
#include "scheduler/tile_search.h"

namespace fusewright {

// Changes only the grid. Nothing if the domain offers other vectors, or if it does not fit the tile's
// registers; or, unless `may_idle`, if it would fit fewer.
std::optional<RankedTile> refit_tile(const Body& old, const Domain& domain, const Device& device,
                                     bool may_idle);

}  // namespace fusewright
