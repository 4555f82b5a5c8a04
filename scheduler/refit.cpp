#include "scheduler/refit.h"

#include <algorithm>
#include <tuple>

#include "scheduler/cost.h"
#include "scheduler/ragged.h"
#include "scheduler/vector_choices.h"

namespace fusewright {
namespace {

auto form_of(const Value& v) {
  return std::tie(v.kind, v.dtype, v.operands, v.op, v.tensor, v.partial, v.dims, v.cover, v.across);
}

bool has_same_form(const Domain& first, const Domain& second) {
  if (first.rank() != second.rank() || !std::ranges::equal(first.values, second.values, {}, form_of, form_of))
    return false;
  for (int d = 0; d < first.rank(); ++d) {
    if (width_options(first, d, true) != width_options(second, d, true)) return false;
  }
  return true;
}

// The tiles of ragged rows follow from the size of their chunks, and are few.
std::optional<RankedTile> ragged_tile_like(const Tile& old, const Domain& domain, const Device& device) {
  const auto levels = [](const Split& s) { return std::tie(s.unroll, s.cluster, s.threads, s.vector); };
  const auto is_alike = [&](const Tile& tile) {
    return std::ranges::equal(tile.splits, old.splits, {}, levels, levels);
  };
  const std::vector<RankedTile> tiles = rank_ragged_tiles(domain, device, {.filter = is_alike});
  return tiles.empty() ? std::nullopt : std::optional(tiles[0]);
}

}  // namespace

TileRefitter::TileRefitter(const Domain& old, const Domain& domain, const Device& device)
    : domain_(domain), device_(device), is_alike_(has_same_form(old, domain)) {}

std::optional<RankedTile> TileRefitter::refit(const Tile& old, bool may_idle) {
  if (!is_alike_) return std::nullopt;
  if (has_segments(domain_)) return ragged_tile_like(old, domain_, device_);
  Tile tile = old;
  for (int d = 0; d < domain_.rank(); ++d) {
    Split& split = tile.splits[d];
    if (d == tile.serial) {
      // count_demands takes a shared loop's grid for the number of blocks that the whole launch may have.
      if (split.grid > 1) split.grid = old.blocks();
      continue;
    }
    const int64_t slots = ceil_div(domain_.extents[d] / split.vector, split.team());
    split.grid = ceil_div(slots, split.unroll);
    const bool is_held = contains(domain_.closed_dims(), d);
    if (is_held && (split.grid > 1 || (!may_idle && held_unroll(slots) < split.unroll))) return std::nullopt;
  }
  const std::optional<Demands> demands =
      count_demands({domain_, device_, passes_of(tile), shapes_of(tile)}, tile);
  if (!demands) return std::nullopt;
  return RankedTile{tile, microseconds(*demands, device_)};
}

const std::vector<PassWork>& TileRefitter::passes_of(const Tile& tile) {
  const auto [entry, is_new] = passes_.try_emplace({tile.serial, tile.hold, tile.prefetch});
  if (is_new) entry->second = summarize_work(domain_, tile);
  return entry->second;
}

const std::vector<AccessShape>& TileRefitter::shapes_of(const Tile& tile) {
  std::vector<int> widths;
  widths.reserve(tile.splits.size());
  for (const Split& split : tile.splits) widths.push_back(split.vector);
  const auto [entry, is_new] = shapes_.try_emplace({std::move(widths), tile.ragged_ends});
  if (is_new) entry->second = shape_accesses(domain_, tile);
  return entry->second;
}

}  // namespace fusewright
