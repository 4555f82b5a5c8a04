// Tile search for a segmented reduction.
#pragma once

#include "scheduler/search/tile_search.h"

namespace fusewright {

// As rank_tiles(), for a domain with a segmented reduction: each block takes exactly one chunk.
std::vector<RankedTile> rank_segmented_tiles(const Domain& domain, const Device& device,
                                             const TileQuery& query);

}  // namespace fusewright
