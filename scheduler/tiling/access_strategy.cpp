#include "scheduler/tiling/access_strategy.h"

#include <algorithm>

#include "scheduler/hardware.h"

namespace fusewright {
namespace {

constexpr int64_t kMaxBinBytes = int64_t{32} * 1024;
constexpr int64_t kMinUpdatesPerBin = 2;  // in one block

bool fills_bins(const Domain& domain, const Tile& tile, const Instruction& scatter) {
  int64_t updates = 1;
  for (int d = 0; d < domain.rank(); ++d) {
    if (contains(scatter.loop_dims, d)) updates *= std::min(tile.splits[d].per_block(), domain.extents[d]);
  }
  const int bins = bin_capacity(domain, scatter);
  return bins > 0 && updates >= kMinUpdatesPerBin * bins && !tile.peels;
}

}  // namespace

int bin_capacity(const Domain& domain, const Instruction& scatter) {
  const int64_t span = domain.tensors[scatter.tensor].span;
  const bool fits = span <= kMaxBinBytes / size_of(scatter.dtype) && scatter.index.min() >= 0;
  return fits ? static_cast<int>(next_power_of_two(span)) : 0;
}

bool has_adjacent_rows(const Domain& domain, const Tile& tile) {
  // Collectives, exchanges and staging rely on the usual order of a tile's levels.
  const auto is_exchange = [](const Instruction& each) { return each.kind == InstructionKind::Exchange; };
  if (domain.reduced_dims() != 0 || tile.staged.any() ||
      std::ranges::any_of(domain.instructions, is_exchange))
    return false;
  // Two updates combine only if nothing comes between them, so a thread's part of a row must be one vector.
  const Split& row = tile.splits[0];
  if (row.unroll > 1 || next_power_of_two(row.vector) != row.vector) return false;
  return std::ranges::any_of(domain.instructions, [&](const Instruction& each) {
    return is_atomic(each) && each.is_indirect() && contains(each.loop_dims, 1) && !each.index.uses(1) &&
           row.per_block() * size_of(each.dtype) >= kSectorBytes && !fills_bins(domain, tile, each);
  });
}

AccessStrategy plan_access(const Domain& domain, const Tile& tile, const Instruction& access,
                           const std::vector<ContiguousDim>& contiguous_dims, const Patch* patch) {
  if (is_segmented(access)) return lay_out_trees(access, tile);
  if (is_atomic(access)) return fills_bins(domain, tile, access) ? AccessStrategy(Binned{}) : Atomic{};
  if (contains(tile.staged, access.tensor)) {
    if (const std::optional<Staging> staging = plan_staging(domain, tile, access, contiguous_dims))
      return *staging;
  }
  return patch != nullptr ? AccessStrategy(patch) : Direct{};
}

}  // namespace fusewright
