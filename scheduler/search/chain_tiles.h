// The tile search for the domain of a chain (domain/chains.h).
#pragma once

#include <optional>
#include <vector>

#include "scheduler/search/tile_search.h"

namespace fusewright {

// The cheapest `query.count` tiles that pass the filter. A chain shares no launch.
std::vector<RankedTile> rank_chain_tiles(const Domain& domain, const Device& device, const TileQuery& query);

// The same tile at other sizes, if it suits them.
std::optional<RankedTile> retarget_chain_tile(const Tile& old, const Domain& domain, const Device& device);

}  // namespace fusewright
