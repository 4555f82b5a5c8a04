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

TileRetargeter::TileRetargeter(const Domain& old, const Domain& domain, const Device& device)
    : domain_(domain), device_(device), is_alike_(has_same_structure(old, domain)) {}

std::optional<RankedTile> TileRetargeter::retarget(const Tile& old, bool may_idle) {
  if (!is_alike_) return std::nullopt;
  if (const auto chunks = chunk_rule(domain_, device_); chunks && !chunks->allows(domain_, old))
    return std::nullopt;
  Tile tile = old;
  for (int d = 0; d < domain_.rank(); ++d) {
    Split& split = tile.splits[d];
    if (domain_.extents[d] % split.vector != 0 && !(d == 0 && tile.peels)) return std::nullopt;
    if (d == tile.serial) {
      // count_usage() reads this as a limit on the blocks of the whole launch.
      if (split.grid > 1) split.grid = old.blocks();
      continue;
    }
    const int64_t slots = ceil_div(domain_.extents[d] / split.vector, split.team());
    split.grid = ceil_div(slots, split.unroll);
    const bool is_held = contains(domain_.cluster_local_dims(), d);
    if (is_held && (split.grid > 1 || (!may_idle && held_unroll(slots) < split.unroll))) return std::nullopt;
  }
  const std::optional<ResourceUsage> usage =
      count_usage({domain_, device_, without_redundant_values(passes_of(tile), domain_, patterns_of(tile)),
                   patterns_of(tile)},
                  tile);
  if (!usage) return std::nullopt;
  return RankedTile{tile, microseconds(*usage, device_)};
}

const std::vector<PassSummary>& TileRetargeter::passes_of(const Tile& tile) {
  const auto [entry, is_new] = passes_.try_emplace({tile.serial, tile.keeps, tile.prefetched.to_ullong()});
  if (is_new) entry->second = summarize_passes(domain_, tile);
  return entry->second;
}

const std::vector<AccessPattern>& TileRetargeter::patterns_of(const Tile& tile) {
  std::vector<int> widths;
  widths.reserve(tile.splits.size());
  for (const Split& split : tile.splits) widths.push_back(split.vector);
  const auto [entry, is_new] =
      patterns_.try_emplace({std::move(widths), tile.peels, tile.patched.to_ullong()});
  if (is_new) entry->second = access_patterns(domain_, tile);
  return entry->second;
}

}  // namespace fusewright
