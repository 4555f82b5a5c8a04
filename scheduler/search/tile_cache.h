// Memoizes the tile search, since trial merges and split reductions produce the same domains many times.
#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "scheduler/search/tile_search.h"

namespace fusewright {

class TileCache {
 public:
  TileCache(const Device& device, bool shares_launch) : device_(device), shares_launch_(shares_launch) {}

  // As rank_tiles. Domains that differ only in the values of their constants count as one.
  const std::vector<RankedTile>& rank(const std::shared_ptr<const Domain>& domain, int count);

 private:
  struct Entry {
    std::shared_ptr<const Domain> domain;
    int count = 0;
    std::vector<RankedTile> tiles;
  };

  const Device& device_;
  bool shares_launch_;
  std::unordered_multimap<size_t, Entry> entries_;
};

}  // namespace fusewright
