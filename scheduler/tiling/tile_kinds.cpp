#include "scheduler/tiling/tile_kinds.h"

#include <algorithm>
#include <array>

#include "ir/support/error.h"
#include "ir/support/text.h"

namespace fusewright {
namespace {

constexpr auto kKindNames = std::to_array<std::string_view>(
    {"pointwise", "held", "streamed", "persistent", "tensor cores", "segmented", "scan", "sort", "split",
     "transposed", "cluster", "peeled", "staged", "patched", "prefetch", "keeps results", "unrolled",
     "vectorized"});
static_assert(kKindNames.size() == static_cast<size_t>(TileKind::Vectorized) + 1);

// Whether two full-size accesses are contiguous along different dimensions.
bool transposes(const Domain& domain) {
  DimSet contiguous = 0;
  for (const Instruction& access : domain.instructions) {
    if (!access.accesses_memory() || access.dims != domain.all_dims()) continue;
    for (int d = 0; d < domain.rank(); ++d) contiguous |= stride_along(access.index, d) == 1 ? dim_bit(d) : 0;
  }
  return (contiguous & (contiguous - 1)) != 0;
}

TileKind main_kind(const Domain& domain, const Tile& tile) {
  if (tile.tensor_cores.is_used()) return TileKind::TensorCores;
  if (domain.reduced_dims() == 0) return TileKind::Pointwise;
  if (tile.serial < 0) return TileKind::Held;
  const bool finishes_in_iteration = std::ranges::any_of(domain.instructions, [&](const Instruction& v) {
    return v.kind == InstructionKind::Reduce && !contains(v.reduced_dims, tile.serial);
  });
  return finishes_in_iteration && tile.splits[tile.serial].grid > 1 ? TileKind::Persistent
                                                                    : TileKind::Streamed;
}

}  // namespace

std::string_view name_of(TileKind kind) { return kKindNames.at(static_cast<size_t>(kind)); }

TileKind tile_kind_named(std::string_view name) {
  const auto* found = std::ranges::find(kKindNames, name);
  if (found == kKindNames.end())
    fail(ErrorKind::Value, "a kind of tile is one of ", join(kKindNames), ", but got '", name, "'");
  return static_cast<TileKind>(found - kKindNames.begin());
}

std::vector<TileKind> kinds_of(const Domain& domain, const Tile& tile) {
  using enum TileKind;
  const auto has_several = [&](auto factor) {
    return std::ranges::any_of(tile.splits, [&](auto& split) { return split.*factor > 1; });
  };
  std::vector<TileKind> kinds = {main_kind(domain, tile)};
  for (const auto& [kind, holds] : {
           std::pair(Segmented, std::ranges::count(domain.instructions, InstructionKind::SegmentedReduce,
                                                   &Instruction::kind) > 0),
           {Scan, domain.scanned_dims() != 0},
           {Sort, (domain.sorted_dims() | domain.running_dims()) != 0},
           {Split, std::ranges::any_of(domain.instructions, &Instruction::partial)},
           {Transposed, transposes(domain)},
           {Cluster, tile.cluster() > 1},
           {Peeled, tile.peels},
           {Staged, tile.staged.any() || tile.tensor_cores.stages_thin},
           {Patched, tile.patched.any()},
           {Prefetch, tile.prefetched.any() || tile.tensor_cores.prefetches},
           {KeepsResults, tile.keeps == Keeps::Results},
           {Unrolled, has_several(&fusewright::Split::unroll)},
           {Vectorized, has_several(&fusewright::Split::vector)},
       }) {
    if (holds) kinds.push_back(kind);
  }
  return kinds;
}

bool matches(const TileFilter& filter, const Domain& domain, const Tile& tile) {
  const auto allows = [](int wanted, int factor) { return wanted == 0 || wanted == factor; };
  const auto allows_split = [&](const Split& wanted, const Split& split) {
    return allows(wanted.unroll, split.unroll) && allows(wanted.cluster, split.cluster) &&
           allows(wanted.threads, split.threads) && allows(wanted.vector, split.vector);
  };
  const std::vector<TileKind> kinds = kinds_of(domain, tile);
  return std::ranges::all_of(filter.kinds,
                             [&](TileKind kind) { return std::ranges::count(kinds, kind) > 0; }) &&
         allows(filter.threads, tile.threads()) &&
         std::ranges::mismatch(filter.splits, tile.splits, allows_split).in1 == filter.splits.end();
}

}  // namespace fusewright
