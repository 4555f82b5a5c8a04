#include "scheduler/search/retarget.h"

#include <algorithm>
#include <tuple>

#include "scheduler/cost/model.h"
#include "scheduler/search/vector_choices.h"
#include "scheduler/tiling/segmented.h"

namespace fusewright {
namespace {

auto structure_of(const Instruction& v) {
  return std::tie(v.kind, v.dtype, v.operands, v.op, v.tensor, v.partial, v.dims, v.loop_dims,
                  v.reduced_dims);
}

bool has_same_structure(const Domain& first, const Domain& second) {
  if (first.rank() != second.rank() ||
      !std::ranges::equal(first.instructions, second.instructions, {}, structure_of, structure_of))
    return false;
  for (int d = 0; d < first.rank(); ++d) {
    if (width_options(first, d, true) != width_options(second, d, true)) return false;
  }
  return true;
}

}  // namespace

std::optional<RankedTile> retarget_tile(const Body& old, const Domain& domain, const Device& device,
                                        bool may_idle) {
  if (!has_same_structure(*old.domain, domain)) return std::nullopt;
  Tile tile = old.tile;
  if (const auto chunks = chunk_rule(domain, device); chunks && !chunks->allows(domain, tile))
    return std::nullopt;
  for (int d = 0; d < domain.rank(); ++d) {
    Split& split = tile.splits[d];
    if (d == tile.serial) {
      // count_usage() reads this as a limit on the blocks of the whole launch.
      if (split.grid > 1) split.grid = old.tile.blocks();
      continue;
    }
    const int64_t slots = ceil_div(domain.extents[d] / split.vector, split.team());
    split.grid = ceil_div(slots, split.unroll);
    const bool is_held = contains(domain.cluster_local_dims(), d);
    if (is_held && (split.grid > 1 || (!may_idle && held_unroll(slots) < split.unroll))) return std::nullopt;
  }
  const std::optional<ResourceUsage> usage = count_usage(domain, device, tile);
  if (!usage) return std::nullopt;
  return RankedTile{tile, microseconds(*usage, device)};
}

}  // namespace fusewright
