#include "scheduler/tile.h"

namespace fusewright {

int Tile::threads() const {
  int count = 1;
  for (const Split& split : splits) count *= split.threads;
  return count;
}

int Tile::cluster() const {
  int count = 1;
  for (const Split& split : splits) count *= split.cluster;
  return count;
}

int64_t Tile::blocks() const {
  int64_t count = cluster();
  for (const Split& split : splits) count *= split.grid;
  return count;
}

}  // namespace fusewright
