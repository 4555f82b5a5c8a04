#include "ir/shape.h"

#include <algorithm>
#include <numeric>

#include "ir/error.h"

namespace fusewright {
namespace {

std::vector<int> fastest_first(const Shape& strides) {
  std::vector<int> axes(strides.size());
  std::iota(axes.rbegin(), axes.rend(), 0);
  std::ranges::stable_sort(axes, {}, [&](int axis) { return std::abs(strides[axis]); });
  return axes;
}

}  // namespace

int64_t element_count(const Shape& sizes) {
  if (std::ranges::count(sizes, 0) > 0) return 0;
  int64_t count = 1;
  for (const int64_t size : sizes) {
    if (__builtin_mul_overflow(count, size, &count)) {
      fail(ErrorKind::Value, "a tensor of shape ", shape_text(sizes), " has more than 2^63 elements");
    }
  }
  return count;
}

Shape row_major_strides(const Shape& sizes) { return dense_strides_like(sizes, Shape(sizes.size())); }

Shape dense_strides_like(const Shape& sizes, const Shape& order) {
  Shape strides(sizes.size());
  int64_t stride = 1;
  for (const int axis : fastest_first(order)) {
    strides[axis] = stride;
    stride = element_count({stride, std::max<int64_t>(sizes[axis], 1)});
  }
  return strides;
}

int64_t element_span(const Shape& sizes, const Shape& strides) {
  if (element_count(sizes) == 0) return 0;
  int64_t span = 1;
  for (size_t axis = 0; axis < sizes.size(); ++axis) span += (sizes[axis] - 1) * std::abs(strides[axis]);
  return span;
}

bool same_layout(const Shape& sizes, const Shape& strides, const Shape& other_strides) {
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] > 1 && strides[axis] != other_strides[axis]) return element_count(sizes) == 0;
  }
  return true;
}

bool may_overlap_itself(const Shape& sizes, const Shape& strides) {
  if (element_count(sizes) == 0) return false;
  int64_t span = 1;
  for (const int axis : fastest_first(strides)) {
    if (sizes[axis] == 1) continue;
    if (std::abs(strides[axis]) < span) return true;
    span += (sizes[axis] - 1) * std::abs(strides[axis]);
  }
  return false;
}

std::string shape_text(const Shape& sizes) { return text('[', join(sizes), ']'); }

}  // namespace fusewright
