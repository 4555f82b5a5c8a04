// Tile search: enumerates the legal tiles of a domain, and keeps the k fastest by the cost model.
//
// The enumeration nests these choices: vector widths, peeling and staging; the block size; its threads per
// dimension; the serial dimension; cluster size and unroll factor per dimension; prefetching and what is held
// in registers. A tile is dropped early if a lower bound on its time is far above the top k.
#pragma once

#include <bit>
#include <vector>

#include "scheduler/device.h"
#include "scheduler/domain/domain.h"
#include "scheduler/tile.h"

namespace fusewright {

// A tile that spills registers is the last resort. Its time is multiplied by this, so that the segmenter cuts
// the graph if it can.
inline constexpr double kSpillPenalty = 8;

// Threads of a block.
inline constexpr int kSmallestBlock = 128;
inline constexpr int kHorizontalBlock = 256;

struct RankedTile {
  Tile tile;
  double microseconds = 0;
  double merge_microseconds = 0;  // included above: a rough time for a split reduction's merge kernel
};

struct TileQuery {
  int count = 1;
  bool shares_launch = false;  // in a horizontal fusion, which has one block size and no clusters
  TileFilter filter;
};

// The smallest allowed unroll factor that holds `slots` vectors per thread, or 0 if there is none.
int held_unroll(int64_t slots);

// The cheapest `query.count` tiles that pass the filter; none if no tile fits the device. The values of
// constants must not affect the result, since TileCache ignores them.
std::vector<RankedTile> rank_tiles(const Domain& domain, const Device& device, const TileQuery& query);

}  // namespace fusewright
