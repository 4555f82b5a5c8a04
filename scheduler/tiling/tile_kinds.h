// Classifies tiles, for plans' text and for the filters of tests and sweeps.
#pragma once

#include <string_view>

#include "scheduler/domain/domain.h"
#include "scheduler/tile.h"

namespace fusewright {

std::string_view name_of(TileKind kind);
TileKind tile_kind_named(std::string_view name);

std::vector<TileKind> kinds_of(const Domain& domain, const Tile& tile);
bool matches(const TileFilter& filter, const Domain& domain, const Tile& tile);

}  // namespace fusewright
