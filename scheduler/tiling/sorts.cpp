#include "scheduler/tiling/sorts.h"

#include <algorithm>
#include <bit>

#include "scheduler/hardware.h"
#include "scheduler/tiling/collectives.h"

namespace fusewright {
namespace {

// A network's code grows faster than this number, and so does the time to compile it.
constexpr int kMaxKeysPerThread = 32;
constexpr int kTypicalKeysPerThread = 16;

int log2_of(int power) { return std::countr_zero(static_cast<unsigned>(power)); }

// Follows the device helpers of the same names.
class StageCounter {
 public:
  StageCounter(SortNetwork& network, const Tile& tile, DType type)
      : network_(network),
        split_(tile.splits[network.dim]),
        block_(tile.threads()),
        key_bytes_(size_of(type)) {}

  void merge_row() {
    merge_registers(network_.keys, network_.keys);
    merge_threads(network_.keys, split_.threads);
  }

  void sort_row() {
    const int run = network_.run;
    const int own = std::min(run, network_.keys);
    const int levels = log2_of(own);
    network_.comparisons += network_.keys / own * ((levels * levels - levels + 4) * own / 4 - 1);
    for (int count = network_.keys / 2; count >= own; count /= 2) {
      network_.comparisons += count;
      merge_registers(count, own);
    }
    for (int threads = 2; threads <= run / own; threads *= 2) {
      merge_threads(own, threads);
      merge_registers(own, own);
    }
    prune_threads(own, run / own);
    if (split_.threads == 1 || (split_.unroll == 1 && run == split_.per_block())) return;
    const int elements = block_ / split_.threads * run;
    pass_through_buffer(std::max(run / split_.threads, 1),
                        elements + elements * key_bytes_ / kCacheLineBytes);
  }

 private:
  void merge_registers(int count, int run) { network_.comparisons += count / 2 * log2_of(run); }

  void merge_threads(int count, int threads) {
    for (int bit = 1; bit < threads; bit *= 2) compare_threads(count, bit);
  }

  void prune_threads(int count, int holders) {
    for (int round = holders; round < split_.threads; round *= 2) {
      const int kept = (count + 1) / 2;
      compare_threads(kept, round);
      merge_threads(kept, holders);
      if (count == 1) continue;
      compare_threads(kept, round);
      merge_registers(kept, kept);
      count = kept;
      holders *= 2;
    }
  }

  void compare_threads(int count, int bit) {
    if (bit * network_.stride >= kWarpSize) return pass_through_buffer(count, count * block_);
    network_.shuffled += count;
    ++network_.lane_stages;
  }

  void pass_through_buffer(int count, int elements) {
    network_.shared += count;
    network_.barriers += 2;
    network_.buffer = std::max(network_.buffer, elements);
  }

  SortNetwork& network_;
  const Split& split_;
  int block_;
  int key_bytes_;
};

}  // namespace

bool holds_sorted_rows(const Domain& domain, const Tile& tile) {
  const DimSet sorted = domain.sorted_dims();
  for (int d = 0; d < domain.rank(); ++d) {
    const Split& split = tile.splits[d];
    if (contains(sorted, d) &&
        (d == tile.serial || split.cluster > 1 || split.per_thread() > kMaxKeysPerThread))
      return false;
  }
  return sorted == 0 || !tile.peels;
}

SortNetwork plan_sort(const Domain& domain, const Instruction& sort, const Tile& tile) {
  SortNetwork network{.dim = std::countr_zero(sort.reduced_dims),
                      .rows = per_thread(tile, sort.loop_dims & ~sort.reduced_dims),
                      .is_merge = domain.graph[domain.roots[sort.root]].as<Sort>().is_bitonic};
  for (int d = 0; d < network.dim; ++d) network.stride *= tile.splits[d].threads;
  network.keys = static_cast<int>(next_power_of_two(tile.splits[network.dim].per_thread()));
  network.run = static_cast<int>(next_power_of_two(sort.limit));
  StageCounter counter(network, tile, sort.dtype);
  network.is_merge ? counter.merge_row() : counter.sort_row();
  return network;
}

std::vector<int> savings_after_sorts(const Domain& domain, const Tile& tile) {
  std::vector<int> savings(domain.instructions.size(), 1);
  for (size_t id = 0; id < savings.size(); ++id) {
    const Instruction& own = domain.instructions[id];
    if (own.kind == InstructionKind::Sort) {
      const int dim = std::countr_zero(own.reduced_dims);
      const int slots = std::max(kTypicalKeysPerThread / tile.splits[dim].vector, 1);
      savings[id] = static_cast<int>(std::min<int64_t>(domain.extents[dim] / own.limit, slots));
    } else if (own.kind != InstructionKind::Reduce) {
      for (const InstructionId operand : own.operands) savings[id] = std::max(savings[id], savings[operand]);
    }
  }
  return savings;
}

}  // namespace fusewright
