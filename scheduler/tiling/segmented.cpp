#include "scheduler/tiling/segmented.h"

#include <algorithm>
#include <bit>

#include "scheduler/hardware.h"
#include "scheduler/tiling/collectives.h"

namespace fusewright {
namespace {

constexpr int64_t kChunkBytes = int64_t{16} * 1024;
constexpr int kSmallestSegmentedBlock = 128;
constexpr int64_t kMaxValuesPerThread = 32;

}  // namespace

int smallest_segmented_block(const Device& device) {
  return std::min(kSmallestSegmentedBlock, device.max_threads_per_block / 2);
}

int64_t segmented_block_elements(DType type, const Device& device) {
  return std::min(kChunkBytes / size_of(type), smallest_segmented_block(device) * kMaxValuesPerThread);
}

TreeLayout lay_out_trees(const Instruction& segments, const Tile& tile) {
  TreeLayout trees{.dim = std::countr_zero(segments.reduced_dims)};
  trees.groups = tile.threads() / tile.splits[trees.dim].threads;
  trees.columns = trees.groups * per_thread(tile, segments.dims);
  int64_t level = tile.splits[trees.dim].per_iteration();
  int64_t nodes = level;
  for (; level > kTreeRadix; nodes += level) level /= kTreeRadix;
  // Against bank conflicts: pad by four slots per 32 nodes, and start each group's trees in another bank.
  const int64_t padded = nodes + nodes / kSharedBanks * 4;
  trees.tree_size = static_cast<int>(ceil_div(padded, kSharedBanks) * kSharedBanks +
                                     kSharedBanks / trees.groups % kSharedBanks);
  return trees;
}

std::optional<ChunkRule> chunk_rule(const Domain& domain, const Device& device) {
  const auto first = std::ranges::find_if(domain.instructions, is_segmented);
  if (first == domain.instructions.end()) return std::nullopt;
  const auto chunk_of = [&](const Instruction& v) {
    return domain.graph[domain.roots[v.root]].as<Segments>().chunk;
  };
  const int64_t chunk = chunk_of(*first);
  const auto shares_tile = [&](const Instruction& v) {
    return v.reduced_dims == 0 || (is_segmented(v) && v.reduced_dims == first->reduced_dims &&
                                   v.loop_dims == domain.all_dims() && chunk_of(v) == chunk);
  };
  return ChunkRule{
      std::countr_zero(first->reduced_dims), chunk,
      std::clamp<int64_t>(segmented_block_elements(first->dtype, device) / chunk, 1, kMaxTreeColumns),
      std::ranges::all_of(domain.instructions, shares_tile)};
}

// Vectors lie along dimension 0, and threads along the values and one other dimension. If the columns are the
// contiguous one, a block takes as many as it can.
bool ChunkRule::allows(const Domain& domain, const Tile& tile) const {
  for (int d = 0; d < domain.rank(); ++d) {
    const Split& split = tile.splits[d];
    const int64_t most = d == dim ? chunk : d == (dim == 0 ? 1 : 0) ? max_columns : 1;
    const int64_t least = d == dim ? chunk
                          : d == 0 ? std::min(most, next_power_of_two(domain.extents[0]))
                                   : 1;
    if (split.per_iteration() < least || split.per_iteration() > most || (d > 0 && split.vector > 1))
      return false;
    if (d != dim && (split.unroll > 1 || (dim == 0 && split.threads > 1 && tile.splits[0].unroll > 1)))
      return false;
  }
  return is_possible;
}

}  // namespace fusewright
