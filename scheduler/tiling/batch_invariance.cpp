#include "scheduler/tiling/batch_invariance.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "scheduler/hardware.h"

namespace fusewright {
namespace {

constexpr int64_t kMaxVector = 8;
constexpr int kMaxThreads = 512;
constexpr int kHeldElements = 32;  // per thread; a longer row is streamed
constexpr int kMaxUnroll = 8;
constexpr int kStreamedElements = 16;  // per thread and iteration
// A longer row becomes a split reduction.
constexpr int64_t kMaxRowPerBlock = int64_t{1} << 18;
constexpr int64_t kMinIterationsPerPartial = 4;
constexpr int64_t kMaxPartialsPerRow = 1024;
// The elements of a column that one thread sums into one partial result.
constexpr int64_t kColumnTermsPerPartial = 128;

int power_of_two_within(int64_t count, int most) {
  return static_cast<int>(std::min<uint64_t>(std::bit_ceil(static_cast<uint64_t>(count)), most));
}

FixedSplit row_split(int64_t extent, const Device& device, bool may_split) {
  Split split{.vector = static_cast<int>(std::gcd(extent, kMaxVector))};
  const int64_t vectors = extent / split.vector;
  const int held_unroll = std::min(kHeldElements / split.vector, kMaxUnroll);
  split.threads = std::max(power_of_two_within(vectors, kWarpSize),
                           power_of_two_within(ceil_div(vectors, held_unroll),
                                               std::min(kMaxThreads, device.max_threads_per_block)));
  const int64_t slots = ceil_div(vectors, split.threads);
  const bool streams = slots > held_unroll;
  split.unroll = streams ? std::min(kStreamedElements / split.vector, kMaxUnroll) : static_cast<int>(slots);
  if (may_split && extent > kMaxRowPerBlock)
    split.grid =
        std::min(ceil_div(extent, split.per_iteration() * kMinIterationsPerPartial), kMaxPartialsPerRow);
  return {split, streams};
}

// One thread per column, so that adjacent threads read adjacent columns.
FixedSplit column_split(int64_t extent) {
  return {{.grid = std::min(ceil_div(extent, kColumnTermsPerPartial), kMaxRowPerBlock),
           .unroll = static_cast<int>(std::min<int64_t>(extent, kMaxUnroll))},
          extent > kMaxUnroll};
}

FixedSplit split_for(const Node& node, int64_t extent, const Device& device) {
  const bool is_column = node.is<Reduce>() && node.as<Reduce>().axes.back() != node.rank() - 1;
  return is_column ? column_split(extent) : row_split(extent, device, node.is<Reduce>());
}

}  // namespace

std::optional<FixedSplit> fixed_split(const Domain& domain, const Device& device) {
  if (domain.order == Order::Free) return std::nullopt;
  std::optional<FixedSplit> fixed;
  for (const Instruction& instruction : domain.instructions) {
    if (instruction.root < 0 || !depends_on_order(domain.graph[domain.roots[instruction.root]])) continue;
    const FixedSplit own = split_for(domain.graph[domain.roots[instruction.root]], domain.extents[0], device);
    const bool is_split = own.split.grid > 1;
    if (instruction.partial != is_split || (is_split && contains(domain.cluster_local_dims(), 0)) ||
        (fixed && fixed->split != own.split))
      return FixedSplit{.is_possible = false};
    fixed = own;
  }
  return fixed;
}

}  // namespace fusewright
