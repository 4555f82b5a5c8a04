#include "runtime/cpu/sorts.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <exception>
#include <mutex>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

namespace fusewright::cpu {
namespace {

constexpr double kMicrosecondsPerKey = 0.01;
constexpr int64_t kKeysPerPart = 4096;  // a thread takes at least this many at a time
constexpr int64_t kMaxInsertedKeys = 32;
// Filtering pays while the keys wanted are at most this fraction of the row.
constexpr int64_t kMinFilteredRatio = 8;
constexpr unsigned kDigitBits = 8;

using Entry = std::pair<int64_t, int64_t>;  // a key and its position, so no two are equal
using Entries = std::vector<Entry>;

// A radix sort from the lowest digit up, which is stable. It skips the digits that all keys share.
void sort_by_digits(Entries& row, Entries& spare) {
  const auto least = static_cast<uint64_t>(std::ranges::min(row).first);
  uint64_t varying = 0;
  for (const Entry& entry : row) varying |= static_cast<uint64_t>(entry.first) - least;
  spare.resize(row.size());
  for (unsigned shift = 0; shift < 64; shift += kDigitBits) {
    const auto digit = [&](const Entry& entry) {
      return static_cast<uint8_t>((static_cast<uint64_t>(entry.first) - least) >> shift);
    };
    if (static_cast<uint8_t>(varying >> shift) == 0) continue;
    std::array<uint32_t, 1U << kDigitBits> starts{};
    for (const Entry& entry : row) ++starts[digit(entry)];
    std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), 0U);
    for (const Entry& entry : row) spare[starts[digit(entry)]++] = entry;
    row.swap(spare);
  }
}

template <class Key>
void sort_by_insertion(std::span<const Key> keys, int64_t count, Entries& row) {
  row.resize(count);
  for (int64_t k = 0; k < std::ssize(keys); ++k) {
    if (k >= count && keys[k] >= row.back().first) continue;
    int64_t place = std::min(k, count - 1);
    for (; place > 0 && keys[k] < row[place - 1].first; --place) row[place] = row[place - 1];
    row[place] = {keys[k], k};
  }
}

// Collects the keys below the greatest that may still be wanted. At twice the count, it drops the worse half.
template <class Key>
void sort_by_filtering(std::span<const Key> keys, int64_t count, Entries& row) {
  const auto drop = [&] {
    std::nth_element(row.begin(), row.begin() + count - 1, row.end());
    row.resize(count);
    return row.back().first;
  };
  for (int64_t k = 0; k < count; ++k) row.emplace_back(keys[k], k);
  int64_t limit = drop();
  for (int64_t k = count; k < std::ssize(keys); ++k) {
    if (keys[k] >= limit) continue;
    row.emplace_back(keys[k], k);
    if (std::ssize(row) == 2 * count) limit = drop();
  }
  drop();
  std::ranges::sort(row);
}

// Leaves the least `count` keys at the start of `row`, in order.
template <class Key>
void sort_first(const std::byte* memory, int64_t offset, int64_t size, int64_t count, Entries& row,
                Entries& spare) {
  const std::span keys(reinterpret_cast<const Key*>(memory) + offset, size);
  row.clear();
  if (count <= kMaxInsertedKeys) return sort_by_insertion(keys, count, row);
  if (count * kMinFilteredRatio <= size) return sort_by_filtering(keys, count, row);
  for (int64_t k = 0; k < size; ++k) row.emplace_back(keys[k], k);
  sort_by_digits(row, spare);
}

// Where a row starts. Rows are numbered in row-major order of the other axes.
int64_t row_offset(int64_t row, const Shape& sizes, const Shape& strides, int axis) {
  int64_t offset = 0;
  for (int other = length(sizes) - 1; other >= 0; --other) {
    if (other == axis) continue;
    offset += row % sizes[other] * strides[other];
    row /= sizes[other];
  }
  return offset;
}

}  // namespace

void sort_rows(const Graph& graph, const std::byte* keys, std::byte* indices, Team& team) {
  const Node& input = graph[0];
  const Shape& from = input.as<Input>().strides;
  const Shape& to = graph[2].as<Store>().strides;
  const int axis = graph[1].as<ArgSort>().axis;
  const int64_t size = input.shape[axis];
  const int64_t count = graph[1].shape[axis];
  const int64_t rows = input.elements() / size;
  const auto sort = input.dtype == DType::Int32 ? sort_first<int32_t> : sort_first<int64_t>;
  const auto sort_row = [&](int64_t number, Entries& row, Entries& spare) {
    sort(keys, row_offset(number, input.shape, from, axis), size, count, row, spare);
    int64_t* target = reinterpret_cast<int64_t*>(indices) + row_offset(number, input.shape, to, axis);
    for (int64_t k = 0; k < count; ++k) target[k * to[axis]] = row[k].second;
  };

  const int64_t together = ceil_div(kKeysPerPart, size);
  std::atomic<int64_t> next = 0;
  std::exception_ptr failure;  // an interrupt, or no memory
  std::once_flag fails;
  const double microseconds = kMicrosecondsPerKey * static_cast<double>(input.elements());
  team.run(microseconds, ceil_div(rows, together), [&](bool is_caller) {
    try {
      Entries row;
      Entries spare;
      for (int64_t first = next.fetch_add(together); first < rows; first = next.fetch_add(together)) {
        if (is_caller) team.check_for_interrupt();
        for (int64_t number = first; number < std::min(first + together, rows); ++number)
          sort_row(number, row, spare);
      }
    } catch (...) {
      next = rows;
      std::call_once(fails, [&] { failure = std::current_exception(); });
    }
  });
  if (failure) std::rethrow_exception(failure);
}

}  // namespace fusewright::cpu
