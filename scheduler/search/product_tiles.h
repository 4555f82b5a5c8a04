// The tile search for domains that run on tensor cores (domain/products.h).
#pragma once

#include <optional>
#include <vector>

#include "scheduler/search/tile_search.h"

namespace fusewright {

// Whether the graph has a sum that tensor cores could compute on this device. Under a fixed order, only
// matrix products count, and they must then run there.
bool has_tensor_core_product(const Graph& graph, const Device& device, Order order);

// The cheapest `query.count` tiles that pass the filter.
std::vector<RankedTile> rank_product_tiles(const Domain& domain, const Device& device,
                                           const TileQuery& query);

// The same tile at other sizes, if it suits them.
std::optional<RankedTile> retarget_product_tile(const Tile& old, const Domain& domain, const Device& device);

}  // namespace fusewright
