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

}  // namespace

std::optional<RankedTile> refit_tile(const Body& old, const Domain& domain, const Device& device,
                                     bool may_idle) {
  // The tiles of ragged rows follow from the size of their chunks.
  if (has_segments(domain) || !has_same_form(*old.domain, domain)) return std::nullopt;
  Tile tile = old.tile;
  for (int d = 0; d < domain.rank(); ++d) {
    Split& split = tile.splits[d];
    if (d == tile.serial) {
      // count_demands takes a shared loop's grid for the number of blocks that the whole launch may have.
      if (split.grid > 1) split.grid = old.tile.blocks();
      continue;
    }
    const int64_t slots = ceil_div(domain.extents[d] / split.vector, split.team());
    split.grid = ceil_div(slots, split.unroll);
    const bool is_held = contains(domain.closed_dims(), d);
    if (is_held && (split.grid > 1 || (!may_idle && held_unroll(slots) < split.unroll))) return std::nullopt;
  }
  const std::vector<PassWork> passes = summarize_work(domain, tile);
  const std::vector<AccessShape> shapes = shape_accesses(domain, tile);
  const std::optional<Demands> demands = count_demands({domain, device, passes, shapes}, tile);
  if (!demands) return std::nullopt;
  return RankedTile{tile, microseconds(*demands, device)};
}

}  // namespace fusewright
