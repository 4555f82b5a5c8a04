// For the plan cache: adapts a domain's tiles to one that differs only in its extents, without a search.
#pragma once

#include <map>
#include <optional>
#include <tuple>
#include <vector>

#include "scheduler/cost/pass_summary.h"
#include "scheduler/plan.h"
#include "scheduler/search/tile_search.h"

namespace fusewright {

class TileRetargeter {
 public:
  TileRetargeter(const Domain& old, const Domain& domain, const Device& device);

  // Changes the grid, and counts occupancy and shared memory again. Nothing if the new extents allow other
  // vector widths, or if a dimension held in registers does not fit the tile. Without `may_idle`, also
  // nothing if a smaller unroll factor would hold that dimension.
  std::optional<RankedTile> retarget(const Tile& old, bool may_idle);

 private:
  const std::vector<PassSummary>& passes_of(const Tile& tile);
  const std::vector<AccessPattern>& patterns_of(const Tile& tile);

  const Domain& domain_;
  const Device& device_;
  bool is_alike_;
  // Memoized, since the tiles of one domain mostly agree in the fields that these depend on.
  std::map<std::tuple<int, Keeps, uint64_t>, std::vector<PassSummary>> passes_;
  std::map<std::tuple<std::vector<int>, bool, uint64_t>, std::vector<AccessPattern>> patterns_;
};

}  // namespace fusewright
