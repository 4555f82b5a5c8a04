#include "scheduler/passes/sort_costs.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <tuple>

#include "ir/shape.h"
#include "scheduler/tile.h"

namespace fusewright {
namespace {

// A block's keys must pass through its shared memory, and leave its threads registers to spare.
constexpr int64_t kBlockKeyBytes = int64_t{32} * 1024;
constexpr int64_t kHeldKeysPerThread = 8;
// A merge sort needs no power of two, and holds more by this fraction.
constexpr int64_t kMergeSortSurplus = 4;
constexpr int64_t kPiecesPerBlock = 4;
constexpr int64_t kMaxGroup = 128;
// Longer groups leave no good tile for the kernel that also computes a pairwise sum, which is then stored.
constexpr int64_t kMaxPairwiseGroup = 32;
// A selection takes a whole block for each row, so a row must fill this fraction of the largest one.
constexpr int64_t kSelectionBlocks = 2;
// A running top-k keeps up to this many keys. It replaces a step that would store more than these bytes, and
// more than this multiple of its sources and results.
constexpr int64_t kMaxRunningKeys = 256;
constexpr double kMaxStoredBytes = 256.0 * 1024 * 1024;
constexpr double kMaxStoredRatio = 16;
// More keys than this leave room for few threads, or spill, so they must save more bytes.
constexpr int64_t kMaxQuickRunningKeys = 64;
constexpr double kMaxStoredBytesIfSlow = 16 * kMaxStoredBytes;
// Most of a chunk's first keys are inserted, so it is at least this many times as long as its result.
constexpr int64_t kMinRunningChunkRatio = 16;

// Costs for one key, fitted on an H200, where the unit is 1 us for 2^23 keys.
constexpr double kKeysPerUnit = 8388608.0 / 132;  // for each multiprocessor
constexpr double kKeyRead = 14;
constexpr double kKeyReadAlone = 17;  // without vectors
constexpr double kKeyGather = 20;
constexpr double kKeyCount = 230;
// A network for the least 2^n keys has about n^2 stages that count. It gives a merge sort its first levels.
constexpr double kKeyStage = 0.39;
constexpr double kNetworkLevels = 8;
constexpr double kKeyBlockLevel = 5.6;
constexpr double kWideKeyFactor = 3;  // of those two, for int64
// A level that moves its keys between blocks is bound by that, in a cluster no less than through L2.
constexpr double kKeyClusterLevelPerByte = 5.6;
constexpr double kKeyMergePerByte = 5;
// A larger cluster leaves multiprocessors idle, the more so with the registers that fused work takes.
constexpr int64_t kLargestPackedCluster = 8;
constexpr double kLargeClusterFactor = 1.3;
// A selection hides less of its latency with each doubling of a row past 2 to this power.
constexpr double kKeySelect = 27;
constexpr double kKeySelectPerLevel = 3.5;
constexpr double kQuickSelectLevels = 12;
constexpr double kOddSelectFactor = 1.6;  // without vectors, a row takes twice the threads
// In microseconds.
constexpr double kKernelLatency = 1.8;
constexpr double kClusterLevelLatency = 1.5;
constexpr int kCountingKernels = 4;

constexpr double kNever = std::numeric_limits<double>::infinity();

using Method = SortStep::Method;

int64_t block_capacity(DType key_type, const Device& device) {
  return std::min(kBlockKeyBytes / size_of(key_type), kHeldKeysPerThread * device.max_threads_per_block);
}

int64_t selection_capacity(const Device& device) {
  return kHeldKeysPerThread * device.max_threads_per_block * device.max_cluster;
}

double levels_for(int64_t count) { return std::log2(next_power_of_two(count)); }

// Of a kernel. With few rows, it takes as long as the multiprocessor that has a block of `per_block` keys.
double kernel_microseconds(double per_key, int64_t keys, int64_t per_block, const Device& device) {
  const double own =
      std::max(static_cast<double>(keys) / device.multiprocessors, static_cast<double>(per_block));
  return kKernelLatency * device.latency_scale + per_key * own / kKeysPerUnit;
}

class StepSearch {
 public:
  explicit StepSearch(const Device& device) : device_(device) {}

  SortStep cheapest(const SortTask& task) {
    const auto key = std::tuple(task.key_type, task.rows, task.size, task.is_ordered);
    if (const auto known = known_.find(key); known != known_.end()) return known->second;
    SortStep best{Method::Sort, 0, sort(task)};
    const auto consider = [&](Method method, int64_t length, double time) {
      if (time < best.microseconds) best = {method, length, time};
    };
    consider(Method::Select, 0, select(task));
    const int64_t block = block_capacity(task.key_type, device_);
    for (int64_t length = block / kPiecesPerBlock;
         length < task.size && length <= selection_capacity(device_); length *= 2) {
      if (length >= 2 * task.count) consider(Method::Chunks, length, chunks(task, length));
      if (length >= block) consider(Method::Merges, length, merges(task, length));
    }
    return known_[key] = best;
  }

  double groups(const SortTask& task, int64_t group) {
    const bool has_vectors = task.size % group == 0 && group % 4 == 0;
    const int64_t kept = group * task.count;
    // The groups' keys have positions.
    return kernel(has_vectors ? kKeyRead : kKeyReadAlone, task.rows * task.size) +
           cheapest({DType::Int64, task.rows, ceil_div(task.size, group), task.count, false}).microseconds +
           kKeyGather * static_cast<double>(task.rows * kept) / device_.multiprocessors / kKeysPerUnit +
           cheapest({task.key_type, task.rows, kept, task.count, task.is_ordered}).microseconds;
  }

 private:
  double kernel(double per_key, int64_t keys, int64_t per_block = 0) const {
    return kernel_microseconds(per_key, keys, per_block, device_);
  }

  double cluster_latency(double levels) const {
    return kClusterLevelLatency * levels * device_.latency_scale;
  }

  double sort(const SortTask& task) const {
    const int64_t block = block_capacity(task.key_type, device_);
    const double weight = task.key_type == DType::Int64 ? kWideKeyFactor : 1;
    const int64_t padded = next_power_of_two(task.size);
    const bool keeps_few = 2 * next_power_of_two(task.count) < task.size;
    if (task.size <= block && keeps_few) {
      const double levels = levels_for(task.count);
      return kernel(kKeyRead + weight * kKeyStage * levels * levels, task.rows * padded, padded);
    }
    const int64_t blocks =
        next_power_of_two(ceil_div(task.size, keeps_few ? block : block + block / kMergeSortSurplus));
    if (blocks > device_.max_cluster) return kNever;
    // A thread's keys are padded to 4, 5 or 6 times a power of two.
    const int64_t eighths = ceil_div(task.size * 8, padded);
    const int64_t keys = eighths > 6 ? padded : eighths * padded / 8;
    const double across = levels_for(blocks);
    const double first = std::min(levels_for(task.size), kNetworkLevels);
    const double within =
        kKeyStage * first * first + kKeyBlockLevel * (levels_for(task.size) - first - across);
    const double per_key =
        kKeyRead + weight * within + kKeyClusterLevelPerByte * size_of(task.key_type) * across;
    return kernel(per_key * (blocks > kLargestPackedCluster ? kLargeClusterFactor : 1), task.rows * keys,
                  keys / blocks) +
           cluster_latency(across);
  }

  double select(const SortTask& task) {
    const int64_t blocks =
        next_power_of_two(ceil_div(task.size * device_.max_cluster, selection_capacity(device_)));
    // A block has as many selected keys in shared memory as it would sort.
    const bool fits = task.count <= block_capacity(task.key_type, device_) * blocks;
    if (!fits || task.count == task.size || !can_select(task.size, device_)) return kNever;
    const double per_key =
        (kKeySelect + kKeySelectPerLevel * std::max(levels_for(task.size) - kQuickSelectLevels, 0.0)) *
        (task.size % 2 == 1 && blocks > 1 ? kOddSelectFactor : 1);
    const int64_t keys = std::max<int64_t>(task.size, device_.max_threads_per_block);
    const double own = kernel(per_key, task.rows * keys, keys / blocks) + cluster_latency(levels_for(blocks));
    return own +
           (task.is_ordered ? cheapest({task.key_type, task.rows, task.count, task.count}).microseconds : 0);
  }

  double chunks(const SortTask& task, int64_t length) {
    const int64_t count = ceil_div(task.size, length);
    if (count * task.count >= task.size) return kNever;
    return cheapest({task.key_type, task.rows * count, length, task.count, false}).microseconds +
           cheapest({task.key_type, task.rows, count * task.count, task.count, task.is_ordered}).microseconds;
  }

  double merges(const SortTask& task, int64_t length) const {
    const int64_t count = ceil_div(task.size, length);
    const double level =
        kernel(0, 0) + kernel(kKeyMergePerByte * size_of(task.key_type), task.rows * count * length);
    // What follows mostly takes a pass of its own.
    return sort({task.key_type, task.rows * count, length, length}) + level * levels_for(count) +
           kernel(kKeyRead, task.rows * task.count);
  }

  const Device& device_;
  std::map<std::tuple<DType, int64_t, int64_t, bool>, SortStep> known_;  // all tasks have the same count
};

}  // namespace

SortStep cheapest_step(const SortTask& task, const Device& device, Grouping grouping) {
  StepSearch search(device);
  SortStep best = search.cheapest(task);
  if (grouping == Grouping::None) return best;
  const bool is_pairwise = grouping == Grouping::PairwiseSums;
  if (is_pairwise) best.microseconds += kernel_microseconds(kKeyRead, task.rows * task.size, 0, device);
  const int64_t max_group = is_pairwise ? kMaxPairwiseGroup : kMaxGroup;
  for (int64_t group = 2; group <= max_group && group * task.count < task.size; group += group < 8 ? 1 : 8) {
    const double time = search.groups(task, group);
    if (time < best.microseconds) best = {Method::Groups, group, time};
  }
  return best;
}

bool needs_running_top_k(const SortTask& task, const SortStep& other, int64_t source_bytes,
                         const Device& device) {
  if (task.count > kMaxRunningKeys || (other.method != Method::Groups && other.method != Method::Chunks))
    return false;
  const int64_t result = task.count * size_of(task.key_type);
  const int64_t each = other.method == Method::Groups ? size_of(DType::Int32) : result;
  const auto stored = static_cast<double>(task.rows * ceil_div(task.size, other.length) * each);
  const auto needed = static_cast<double>(source_bytes + task.rows * result);
  const double limit = task.count > kMaxQuickRunningKeys ? kMaxStoredBytesIfSlow : kMaxStoredBytes;
  return stored > std::max(limit, kMaxStoredRatio * needed) * device.memory_scale;
}

int64_t running_chunks(const SortTask& task, const Device& device) {
  const int64_t threads = int64_t{device.multiprocessors} * device.threads_per_multiprocessor / 2;
  return std::max<int64_t>(std::min(threads / task.rows, task.size / (kMinRunningChunkRatio * task.count)),
                           1);
}

int64_t piece_length(DType key_type, const Device& device) {
  return block_capacity(key_type, device) / kPiecesPerBlock;
}

bool counting_pays(const SortTask& task, const SortStep& other, const Device& device) {
  const double time = kernel_microseconds(kKeyCount, task.rows * task.size, 0, device) +
                      (kCountingKernels - 1) * kKernelLatency * device.latency_scale;
  return task.size > block_capacity(task.key_type, device) && time < other.microseconds;
}

bool can_select(int64_t size, const Device& device) {
  return size >= device.max_threads_per_block / kSelectionBlocks && size <= selection_capacity(device);
}

}  // namespace fusewright
