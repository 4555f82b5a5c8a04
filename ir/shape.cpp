// Arithmetic on sizes and strides.
#include "ir/shape.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "ir/support/error.h"

namespace fusewright {
namespace {

std::vector<int> fastest_first(const Shape& strides) {
  std::vector<int> axes(strides.size());
  std::iota(axes.begin(), axes.end(), 0);
  std::ranges::sort(axes, {}, [&](int axis) { return std::pair(std::abs(strides[axis]), -axis); });
  return axes;
}

[[noreturn]] void reject_as_too_large(const Shape& sizes) {
  fail(ErrorKind::Value, "a tensor of shape ", shape_text(sizes), " has more than 2^63 elements");
}

// Sets the axis's stride, and returns the stride of the next outer axis.
int64_t lay_out(Shape& strides, const Shape& sizes, int axis, int64_t stride) {
  strides[axis] = stride;
  if (__builtin_mul_overflow(stride, std::max<int64_t>(sizes[axis], 1), &stride)) reject_as_too_large(sizes);
  return stride;
}

}  // namespace

int64_t element_count(const Shape& sizes) {
  int64_t count = 1;
  bool overflows = false;
  for (const int64_t size : sizes) {
    if (size == 0) return 0;
    overflows |= __builtin_mul_overflow(count, size, &count);
  }
  if (overflows) reject_as_too_large(sizes);
  return count;
}

Shape row_major_strides(const Shape& sizes) {
  Shape strides(sizes.size());
  int64_t stride = 1;
  for (int axis = length(sizes) - 1; axis >= 0; --axis) stride = lay_out(strides, sizes, axis, stride);
  return strides;
}

Shape dense_strides_like(const Shape& sizes, const Shape& order) {
  Shape strides(sizes.size());
  int64_t stride = 1;
  for (const int axis : fastest_first(order)) stride = lay_out(strides, sizes, axis, stride);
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
