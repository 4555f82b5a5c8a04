#include "scheduler/tiling/sorts.h"

#include <algorithm>
#include <bit>

#include "scheduler/hardware.h"
#include "scheduler/tiling/collectives.h"

namespace fusewright {
namespace {

// A network's code grows faster than this number, and so does the time to compile it.
constexpr int kMaxKeysInNetwork = 32;
constexpr int kMaxKeysPerThread = 40;
constexpr int kTypicalKeysPerThread = 16;
constexpr int kExchangedKeys = 8;  // of another thread, that are in registers at once
// A level of a merge sort is quicker than a network's once a run has this many threads.
constexpr int kThreadsOfFirstRun = 16;
// Each key that a thread takes in one iteration has code that moves it past all of a running top-k's keys.
constexpr int kMaxInsertionSteps = 256;

// These must match the device helpers.
constexpr int kColumnsBesideThreads = 5;
constexpr int kDigitBits = 8;
constexpr int kBins = 1 << kDigitBits;
constexpr int kHistogramWords = kBins + 4;

// A selection among distinct keys mostly ends after this many passes.
constexpr int kTypicalPasses = 3;
// Transactions that take as long as a warp's load of one word each from another block's shared memory.
constexpr double kRemoteTransactions = 15;
// In dependent steps.
constexpr double kRemoteLatency = 14;

int log2_of(int power) { return std::countr_zero(static_cast<unsigned>(power)); }

// The least of 1, 3 or 5 times a power of two that is at least `count`. A bitonic merge of that many keys
// ends in short networks.
int column_length(int count) {
  const auto times = [&](int odd) { return odd * static_cast<int>(next_power_of_two(ceil_div(count, odd))); };
  return std::min({times(1), times(3), times(5)});
}

// Follows the device helpers of the same names.
class WorkCounter {
 public:
  WorkCounter(SortPlan& plan, const Tile& tile, DType type)
      : plan_(plan),
        work_(plan.work),
        split_(tile.splits[plan.dim]),
        block_(tile.threads()),
        key_bytes_(size_of(type)),
        words_(key_bytes_ / 4.0) {}

  void merge_row() {
    merge_registers(plan_.keys, plan_.keys);
    merge_across(plan_.keys, split_.threads);
  }

  void sort_row() {
    const int run = plan_.run;
    const int own = std::min(run, plan_.keys);
    sort_registers(own);
    for (int count = plan_.keys / 2; count >= own; count /= 2) {
      compare(count);
      merge_registers(count, own);
    }
    sort_threads(own, run / own);
    prune_threads(own, run / own);
    if (split_.threads == 1 || (split_.unroll == 1 && run == split_.per_block())) return;
    pass_through_buffer(std::max(run / split_.threads, 1), with_gaps(block_ / split_.threads * run));
  }

  void merge_sort_row() {
    const int keys = plan_.keys;
    sort_registers(keys);
    sort_threads(keys, plan_.run);
    for (int run = plan_.run; run < split_.threads; run *= 2) merge_columns(run);
    for (int run = block_; run < split_.team(); run *= 2) {
      fetch(keys, /*round_trips=*/4);
      ++work_.block_barriers;
      merge_columns(block_);
    }
    if (split_.cluster > 1) fetch(split_.per_thread(), 1);
    pass_through_buffer(keys, std::max(with_gaps(block_ * keys), keys * (block_ + kColumnsBesideThreads)));
    plan_.scratch = split_.cluster > 1 ? 2 : 0;
  }

  void find_key_of_rank(const Sort& how) {
    const int64_t low_passes = words_ > 1 ? ceil_div(how.low_bits, kDigitBits) : 0;
    count_digits(static_cast<int>(ceil_div(how.high_bits, kDigitBits) + low_passes));
  }

  void select_row(int64_t count) {
    count_digits(kTypicalPasses);
    const bool is_cluster = split_.cluster > 1;
    work_.arithmetic += plan_.keys * (2 * words_ + (is_cluster ? 7 : 2));
    work_.transactions += plan_.keys * words_;
    work_.stages += 2 * log2_of(kWarpSize);
    work_.dependent_steps += 2 * log2_of(kWarpSize) + (is_cluster ? kRemoteLatency : 0);
    (is_cluster ? work_.cluster_barriers : work_.block_barriers) += 2;
    const int64_t span = int64_t{block_} * split_.vector;
    plan_.buffer = static_cast<int>(std::min(count, ceil_div(count, span * split_.cluster) * span));
  }

 private:
  int with_gaps(int elements) const { return elements + elements * key_bytes_ / kCacheLineBytes; }

  // Two int32 keys are ordered by a min and a max, and two int64 keys by two comparisons and four selections.
  void compare(double pairs) { work_.arithmetic += (4 * words_ - 2) * pairs; }

  void sort_registers(int run) {
    const int power = static_cast<int>(next_power_of_two(run));
    const int levels = log2_of(power);
    const int pairs_of_run = (levels * levels - levels + 4) * power / 4 - 1;
    compare(pairs_of_run * plan_.keys / static_cast<double>(power));
  }

  void merge_registers(int count, int run) {
    const int pairs = count / 2;
    compare(pairs * log2_of(static_cast<int>(next_power_of_two(run))));
  }

  void merge_across(int count, int threads) {
    for (int bit = 1; bit < threads; bit *= 2) compare_threads(count, bit);
  }

  void sort_threads(int count, int threads) {
    for (int joined = 2; joined <= threads; joined *= 2) {
      merge_across(count, joined);
      merge_registers(count, count);
    }
  }

  void prune_threads(int count, int holders) {
    for (int round = holders; round < split_.threads; round *= 2) {
      const int kept = (count + 1) / 2;
      compare_threads(kept, round);
      merge_across(kept, holders);
      if (count == 1) continue;
      compare_threads(kept, round);
      merge_registers(kept, kept);
      count = kept;
      holders *= 2;
    }
  }

  void compare_threads(int count, int bit) {
    if (bit * plan_.stride >= kWarpSize) return pass_through_buffer(count, count * block_);
    exchange(count, 1);
  }

  void pass_through_buffer(int count, int elements) {
    exchange(count, 2);
    work_.block_barriers += 2;
    plan_.buffer = std::max(plan_.buffer, elements);
  }

  void exchange(int count, int accesses) {
    work_.arithmetic += 2 * words_ * count;
    work_.transactions += accesses * words_ * count;
    ++work_.stages;
    work_.dependent_steps += 2;
  }

  // With the store of the column before it.
  void merge_columns(int run) {
    const int probes = log2_of(run) + 1;
    work_.arithmetic += 3 * words_ * words_ * plan_.keys + 6 * probes + 20;
    merge_registers(plan_.keys, plan_.keys);
    work_.transactions += words_ * (5 * plan_.keys + 2 * probes);
    work_.stages += probes;
    work_.dependent_steps += 3 * probes;
    work_.block_barriers += 2;
  }

  // Stores keys, and loads others from the cluster's blocks.
  void fetch(int count, int round_trips) {
    work_.arithmetic += count + 40;
    work_.transactions += words_ * count * (1 + kRemoteTransactions / 2);  // some are the block's own
    work_.dependent_steps += round_trips * kRemoteLatency;
    work_.cluster_barriers += 2;
  }

  void count_digits(int passes) {
    work_.arithmetic += passes * (2 * plan_.keys + 20);
    work_.transactions += passes * plan_.keys;
    work_.dependent_steps += passes * 16;
    work_.block_barriers += 2 * passes + 1;
    plan_.scratch = kHistogramWords + 2 + block_ / kWarpSize;
    if (split_.cluster == 1) return;
    work_.transactions += passes * kRemoteTransactions * (split_.cluster - 1) * kBins / block_;
    work_.dependent_steps += passes * kRemoteLatency;
    work_.cluster_barriers += passes;
    plan_.scratch += 2 * kHistogramWords;
  }

  SortPlan& plan_;
  SortWork& work_;
  const Split& split_;
  int block_;
  int key_bytes_;
  double words_;
};

// A network finds the first few keys with less work. Within a warp it is as quick, unless it needs more
// padding.
bool suits_merge_sort(const Split& split, int64_t count, int64_t size) {
  const bool pads_less = column_length(split.per_thread()) < next_power_of_two(split.per_thread());
  return split.cluster > 1 || split.per_thread() > kMaxKeysInNetwork ||
         (split.threads > (pads_less ? kThreadsOfFirstRun : kWarpSize) &&
          2 * next_power_of_two(count) >= size);
}

}  // namespace

const Sort& sort_of(const Domain& domain, const Instruction& sort) {
  return domain.graph[domain.roots[sort.root]].as<Sort>();
}

std::optional<SortPlan> plan_sort(const Domain& domain, const Instruction& sort, const Tile& tile) {
  const Sort& how = sort_of(domain, sort);
  SortPlan plan{.dim = std::countr_zero(sort.reduced_dims),
                .rows = per_thread(tile, sort.loop_dims & ~sort.reduced_dims)};
  const Split& split = tile.splits[plan.dim];
  const bool selects = how.kind == Sort::Kind::Select || how.kind == Sort::Kind::Rank;
  if (plan.dim == tile.serial || tile.peels || split.per_thread() > kMaxKeysPerThread) return std::nullopt;
  if ((selects || split.cluster > 1) && split.threads < tile.threads()) return std::nullopt;
  // With all threads along the row, each would stream its own terms, in pieces too small for DRAM.
  if (selects && tile.serial >= 0) return std::nullopt;
  // Staging changes which elements each block of a cluster gets.
  if (split.cluster > 1 && tile.staged.any()) return std::nullopt;
  for (int d = 0; d < plan.dim; ++d) plan.stride *= tile.splits[d].threads;
  plan.keys = static_cast<int>(selects ? split.per_thread() : next_power_of_two(split.per_thread()));

  const int words = size_of(sort.dtype) / 4;
  WorkCounter counter(plan, tile, sort.dtype);
  if (how.kind == Sort::Kind::Select) {
    plan.routine = SortRoutine::SelectRow;
    counter.select_row(sort.limit);
  } else if (how.kind == Sort::Kind::Rank) {
    plan.routine = SortRoutine::FindKeyOfRank;
    counter.find_key_of_rank(how);
  } else if (how.kind == Sort::Kind::Merge) {
    if (split.cluster > 1 || plan.keys > kMaxKeysInNetwork) return std::nullopt;
    plan.routine = SortRoutine::MergeRow;
    counter.merge_row();
  } else if (suits_merge_sort(split, sort.limit, domain.extents[plan.dim])) {
    plan.routine = SortRoutine::MergeSortRow;
    plan.keys = column_length(split.per_thread());
    if (std::has_single_bit(static_cast<unsigned>(plan.keys)))
      plan.run = std::clamp(kWarpSize / plan.stride, 1, std::min(kThreadsOfFirstRun, split.threads));
    counter.merge_sort_row();
  } else {
    plan.run = static_cast<int>(next_power_of_two(sort.limit));
    counter.sort_row();
  }
  plan.registers = selects ? -plan.keys * (words - 1)
                           : (plan.keys - split.per_thread() + std::min(plan.keys, kExchangedKeys)) * words;
  // The stages between threads are mostly loops.
  plan.work.code = std::min(plan.work.arithmetic, 64.0 * words * plan.keys);
  return plan;
}

bool suits_running_top_k(const Instruction& top_k, const Tile& tile) {
  for (int d = 0; d < length(tile.splits); ++d) {
    if (contains(top_k.reduced_dims, d) && tile.splits[d].team() > 1) return false;
  }
  return !tile.peels && tile.staged.none() &&
         per_thread(tile, top_k.loop_dims) * top_k.limit <= kMaxInsertionSteps;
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
