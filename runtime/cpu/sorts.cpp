#include "runtime/cpu/sorts.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <utility>
#include <vector>

namespace fusewright::cpu {
namespace {

constexpr double kMicrosecondsPerKey = 0.02;
constexpr int64_t kKeysPerPart = 4096;  // a thread takes at least this many at a time
// A heap of the least keys so far is quickest while they are at most this fraction of the row.
constexpr int64_t kMinHeapRatio = 64;

using Entry = std::pair<int64_t, int64_t>;  // a key and its position, so no two are equal

void sort_first(std::vector<Entry>& row, int64_t count) {
  const auto end = row.begin() + count;
  if (count * kMinHeapRatio <= std::ssize(row)) return std::partial_sort(row.begin(), end, row.end());
  std::nth_element(row.begin(), end, row.end());
  std::sort(row.begin(), end);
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
  const auto sort_row = [&](int64_t number, std::vector<Entry>& row) {
    const int64_t* source =
        reinterpret_cast<const int64_t*>(keys) + row_offset(number, input.shape, from, axis);
    int64_t* target = reinterpret_cast<int64_t*>(indices) + row_offset(number, input.shape, to, axis);
    row.resize(size);
    for (int64_t k = 0; k < size; ++k) row[k] = {source[k * from[axis]], k};
    sort_first(row, count);
    for (int64_t k = 0; k < count; ++k) target[k * to[axis]] = row[k].second;
  };

  const int64_t together = ceil_div(kKeysPerPart, size);
  std::atomic<int64_t> next = 0;
  std::exception_ptr failure;  // an interrupt, or no memory
  std::once_flag fails;
  const double microseconds = kMicrosecondsPerKey * static_cast<double>(input.elements());
  team.run(microseconds, ceil_div(rows, together), [&](bool is_caller) {
    try {
      std::vector<Entry> row;
      for (int64_t first = next.fetch_add(together); first < rows; first = next.fetch_add(together)) {
        if (is_caller) team.check_for_interrupt();
        for (int64_t number = first; number < std::min(first + together, rows); ++number)
          sort_row(number, row);
      }
    } catch (...) {
      next = rows;
      std::call_once(fails, [&] { failure = std::current_exception(); });
    }
  });
  if (failure) std::rethrow_exception(failure);
}

}  // namespace fusewright::cpu
