// Lists the legal tiles of a domain, and ranks them by their estimated time.
#pragma once

#include <functional>
#include <vector>

#include "scheduler/device.h"
#include "scheduler/domain.h"
#include "scheduler/tile.h"

namespace fusewright {

struct RankedTile {
  Tile tile;
  double microseconds = 0;  // with a rough figure for a second step, if it needs one
};

struct TileQuery {
  int count = 1;
  bool shares_launch = false;  // with other bodies, so it has their block size and no cluster
  std::function<bool(const Tile&)> filter;
};

// The cheapest that pass the filter, if there is one. None if no tile fits the device.
std::vector<RankedTile> rank_tiles(const Domain& domain, const Device& device, const TileQuery& query);

// The rough figure for the second step; 0 if no result is shared.
double rough_second_step(const Domain& domain, const Device& device, const Tile& tile);
// How many blocks each leave a share of a partial result.
int64_t share_count(const Value& partial_store, const Tile& tile);

}  // namespace fusewright
