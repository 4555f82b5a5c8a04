#include "scheduler/tiling/collectives.h"

#include <algorithm>
#include <bit>

namespace fusewright {
namespace {

constexpr unsigned kLaneBits = kWarpSize - 1;
// Above this many reads per thread, use two phases: first within the block, then across the cluster.
constexpr int kMaxSinglePhaseReads = 16;

int combinations(unsigned mask) { return static_cast<int>(1U << static_cast<unsigned>(std::popcount(mask))); }

SharedPhase make_phase(unsigned replicated, unsigned reduced, int cluster, int threads) {
  const int parts = combinations(reduced) * cluster;
  // Must match codegen/device/collectives.cuh. Every thread reads up to four parts itself; more are divided
  // among lanes and combined by shuffles.
  const int readers = parts <= 4 ? 1 : std::min(parts, combinations(replicated & kLaneBits));
  return {.replicated_mask = replicated,
          .reduced_mask = reduced,
          .cluster = cluster,
          .elements = parts * threads / combinations(replicated | reduced),
          .shuffles = std::countr_zero(static_cast<unsigned>(readers)),
          .reads = parts / readers};
}

}  // namespace

int per_thread(const Tile& tile, DimSet dims) {
  int count = 1;
  for (int d = 0; d < length(tile.splits); ++d) count *= contains(dims, d) ? tile.splits[d].per_thread() : 1;
  return count;
}

int64_t partial_count(const Instruction& partial_store, const Tile& tile) {
  int64_t count = 1;
  for (int d = 0; d < length(tile.splits); ++d)
    count *= contains(partial_store.reduced_dims, d) ? tile.splits[d].grid : 1;
  return count;
}

Collective plan_collective(const Instruction& collective, const Tile& tile) {
  Collective result{.values = per_thread(tile, collective.loop_dims & ~collective.reduced_dims)};
  if (is_recurrence(collective)) result.values *= kWordsPerAffineMap;
  unsigned mask = 0;
  int threads = 1;
  int cluster = 1;
  for (int d = 0; d < length(tile.splits); ++d) {
    const Split& split = tile.splits[d];
    if (contains(collective.reduced_dims, d)) {
      mask |= static_cast<unsigned>((split.threads - 1) * threads);
      cluster *= split.cluster;
      if (collective.kind == InstructionKind::Scan) result.values *= split.unroll;
    }
    threads *= split.threads;
  }
  result.lane_mask = mask & kLaneBits;
  const unsigned warps = mask & ~kLaneBits;
  if (warps == 0 && cluster == 1) return result;
  const SharedPhase single = make_phase(result.lane_mask, warps, cluster, threads);
  const bool is_single = warps == 0 || cluster == 1 || single.reads * result.values <= kMaxSinglePhaseReads;
  result.phase_count = is_single ? 1 : 2;
  result.phases = {is_single ? single : make_phase(result.lane_mask, warps, 1, threads),
                   make_phase(mask, 0, cluster, threads)};
  return result;
}

}  // namespace fusewright
