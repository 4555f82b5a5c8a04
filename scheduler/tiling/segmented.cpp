#include "scheduler/tiling/segmented.h"

#include <algorithm>
#include <bit>

#include "scheduler/hardware.h"
#include "scheduler/tiling/collectives.h"

namespace fusewright {
namespace {

constexpr int64_t kChunkBytes = int64_t{16} * 1024;
constexpr int kSmallestBlock = 128;
constexpr int64_t kMaxPerThread = 32;

}  // namespace

int smallest_segmented_block(const Device& device) {
  return std::min(kSmallestBlock, device.max_threads_per_block / 2);
}

int64_t segmented_block_elements(DType type, const Device& device) {
  return std::min(kChunkBytes / size_of(type), smallest_segmented_block(device) * kMaxPerThread);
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
  trees.slots = static_cast<int>(ceil_div(padded, kSharedBanks) * kSharedBanks +
                                 kSharedBanks / trees.groups % kSharedBanks);
  return trees;
}

bool has_segmented_reduction(const Domain& domain) {
  return std::ranges::any_of(domain.instructions, is_segmented);
}

}  // namespace fusewright
