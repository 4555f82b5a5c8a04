// Lists the legal tiles of a domain, and ranks them by their estimated time.
#pragma once

#include <bit>
#include <functional>
#include <vector>

#include "scheduler/device.h"
#include "scheduler/domain/domain.h"
#include "scheduler/tile.h"

namespace fusewright {

// Where no other tile will do, one that needs more registers than there are still runs. It is priced so that
// the graph is cut instead, if it can be.
inline constexpr double kSpillPenalty = 8;

struct RankedTile {
  Tile tile;
  double microseconds = 0;
  double second_step = 0;  // the part of that which is a rough figure for merging shares
};

struct TileQuery {
  int count = 1;
  bool shares_launch = false;  // with other bodies, so it has their block size and no cluster
  std::function<bool(const Tile&)> filter;
};

// The least of a short ladder that is no less than `slots`, or 0.
int held_unroll(int64_t slots);

// The cheapest that pass the filter, if there is one. None if no tile fits the device. The values of
// constants play no part, which tile_memo.h counts on.
std::vector<RankedTile> rank_tiles(const Domain& domain, const Device& device, const TileQuery& query);

}  // namespace fusewright
