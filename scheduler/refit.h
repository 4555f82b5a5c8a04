// Fits tiles that were chosen for one domain to another that differs only in its extents.
#pragma once

#include <map>
#include <optional>
#include <tuple>
#include <vector>

#include "scheduler/plan.h"
#include "scheduler/tile_search.h"
#include "scheduler/work.h"

namespace fusewright {

class TileRefitter {
 public:
  TileRefitter(const Domain& old, const Domain& domain, const Device& device);

  // Changes only the grid. Nothing if the domain offers other vectors, or if it does not fit the tile's
  // registers; or, unless `may_idle`, if it would fit fewer.
  std::optional<RankedTile> refit(const Tile& old, bool may_idle);

 private:
  const std::vector<PassWork>& passes_of(const Tile& tile);
  const std::vector<AccessShape>& shapes_of(const Tile& tile);

  const Domain& domain_;
  const Device& device_;
  bool is_alike_;
  // The tiles of one domain mostly agree in all that these two depend on.
  std::map<std::tuple<int, Hold, bool>, std::vector<PassWork>> passes_;
  std::map<std::pair<std::vector<int>, bool>, std::vector<AccessShape>> shapes_;
};

}  // namespace fusewright
