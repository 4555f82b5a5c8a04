// Products that share a launch also share the device. A tile that is ranked alone keeps as many loads in
// flight as the whole device needs, and several such members would not be resident at once.
#pragma once

#include <map>
#include <utility>
#include <vector>

#include "scheduler/device.h"
#include "scheduler/plan.h"
#include "scheduler/search/tile_search.h"

namespace fusewright {

class SharedProductTiles {
 public:
  explicit SharedProductTiles(const Device& device) : device_(device) {}

  // Takes the members of a horizontal fusion. Gives each product the best tile for a part of the device that
  // is in proportion to its bytes, if there are several. Returns whether it did, and the new tiles fit
  // in one launch.
  bool retile(const std::vector<Body*>& members);

 private:
  const std::vector<RankedTile>& best_on(const Domain& domain, int multiprocessors);

  const Device& device_;
  std::map<std::pair<const Domain*, int>, std::vector<RankedTile>> known_;
};

}  // namespace fusewright
