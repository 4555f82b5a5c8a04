#include "scheduler/passes/sort_costs.h"

#include <algorithm>
#include <cmath>

#include "ir/shape.h"
#include "scheduler/tile.h"

namespace fusewright {
namespace {

// A block's keys must pass through its shared memory, and leave its threads registers to spare.
constexpr int64_t kBlockKeyBytes = int64_t{32} * 1024;
constexpr int64_t kHeldKeysPerThread = 8;
constexpr int64_t kPiecesPerBlock = 4;
constexpr int64_t kMaxGroup = 128;

// Costs for one key, fitted on an H200, where the unit is 1 us for 2^23 keys. A network for the least 2^n
// keys has about n^2 stages that count.
constexpr double kKeyRead = 14;
constexpr double kKeyReadAlone = 17;  // without vectors
constexpr double kKeyStagePerByte = 0.155;
constexpr double kKeyMergePerByte = 5.6;
constexpr double kKeyGather = 20;
// Of the two kernels that a filter adds, for each thread of the device.
constexpr double kFilterLaunches = 160;

}  // namespace

SortSizes::SortSizes(DType key_type, int64_t count, const Device& device)
    : key_type_(key_type),
      count_(count),
      device_(device),
      capacity_(
          std::min(kBlockKeyBytes / size_of(key_type), kHeldKeysPerThread * device.max_threads_per_block)) {}

int64_t SortSizes::piece() const { return capacity_ / kPiecesPerBlock; }

// Equal work for both steps keeps a few rows from waiting for one block each.
int64_t SortSizes::chunk(int64_t size) const {
  const int64_t even = next_power_of_two(static_cast<int64_t>(std::sqrt(size * count_)));
  return std::min(std::max({even, piece(), next_power_of_two(4 * count_)}), capacity_);
}

double SortSizes::cost_of_row(int64_t size) const {
  const double levels = std::log2(std::min(next_power_of_two(count_), capacity_));
  const double per_key = kKeyRead + kKeyStagePerByte * size_of(key_type_) * levels * levels;
  if (size <= capacity_) return per_key * static_cast<double>(next_power_of_two(size));
  const int64_t length = merges() ? capacity_ : chunk(size);
  const int64_t chunks = ceil_div(size, length);
  const auto padded = static_cast<double>(chunks * length);
  if (!merges()) return padded * per_key + cost_of_row(chunks * count_);
  return padded * (per_key + kKeyMergePerByte * size_of(key_type_) * std::ceil(std::log2(chunks)));
}

int64_t SortSizes::group(int64_t rows, int64_t size) const {
  const SortSizes groups(DType::Int64, count_, device_);  // their keys have positions
  const double threads = 1.0 * device_.multiprocessors * device_.threads_per_multiprocessor;
  double least = cost_of_row(size) - kFilterLaunches * threads / static_cast<double>(rows);
  int64_t best = 0;
  for (int64_t group = 2; group <= kMaxGroup && group * count_ < size; group += group < 8 ? 1 : 8) {
    const bool has_vectors = size % group == 0 && group % 4 == 0;
    const double cost = (has_vectors ? kKeyRead : kKeyReadAlone) * static_cast<double>(size) +
                        groups.cost_of_row(ceil_div(size, group)) +
                        kKeyGather * static_cast<double>(group * count_) + cost_of_row(group * count_);
    if (cost >= least) continue;
    least = cost;
    best = group;
  }
  return best;
}

}  // namespace fusewright
