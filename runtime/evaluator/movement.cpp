// The primitives that only move elements, and the index arithmetic behind them.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "ir/support/error.h"
#include "runtime/evaluator/primitives.h"

namespace fusewright::evaluator {

HostTensor strided_offsets(const Shape& sizes, const Shape& strides) {
  HostTensor offsets(element_count(sizes));
  if (offsets.size() == 0) return offsets;
  offsets[0] = 0;
  // Each axis repeats what the axes inside it have filled.
  int64_t filled = 1;
  for (int axis = length(sizes) - 1; axis >= 0; --axis) {
    for (int64_t i = filled; i < filled * sizes[axis]; ++i) offsets[i] = offsets[i - filled] + strides[axis];
    filled *= sizes[axis];
  }
  return offsets;
}

HostTensor tabulate(const Index& index, const Shape& sizes, Operands lookups) {
  Shape strides(sizes.size());
  for (int axis = 0; axis < length(sizes); ++axis) strides[axis] = index.coefficient(axis);
  HostTensor values = strided_offsets(sizes, strides);
  if (index.constant() != 0) values += index.constant();
  for (const auto& [atom, coefficient] : index.terms()) {
    if (!atom.is_variable()) {
      HostTensor digits = tabulate(*atom.base, sizes, lookups);
      if (atom.divisor != 1) digits /= atom.divisor;
      if (atom.modulus != 0) digits -= digits / atom.modulus * atom.modulus;
      values += digits * coefficient;
    } else if (atom.variable >= length(sizes)) {
      values += *lookups[atom.variable - length(sizes)] * coefficient;
    }
  }
  return values;
}

HostTensor take(const HostTensor& values, HostTensor offsets) {
  for (Element& element : offsets) element = values[element];
  return offsets;
}

void check_in_range(Operands lookups, const Shape& limits, std::string_view failure) {
  for (size_t k = 0; k < lookups.size(); ++k) {
    for (const Element index : *lookups[k]) {
      if (index >= 0 && index < limits[k]) continue;
      if (!failure.ends_with(kIndexOutOfRange)) fail(kind_of_failure(failure), failure);
      fail(ErrorKind::Index, failure, ": got ", index, " for an axis of size ", limits[k]);
    }
  }
}

HostTensor concatenate(Operands pieces, const Shape& sizes, int axis) {
  HostTensor result(element_count(sizes));
  const int64_t rows = element_count({sizes.begin(), sizes.begin() + axis});
  Element* next = result.data();
  for (int64_t row = 0; row < rows; ++row) {
    for (const HostTensor* piece : pieces) {
      const int64_t width = piece->size() / rows;
      next = std::copy_n(piece->data() + row * width, width, next);
    }
  }
  return result;
}

HostTensor sorted_positions(const ArgSort& how, DType type, const Shape& sizes, int64_t count,
                            const HostTensor& values) {
  const auto is_less = [&](Element a, Element b) {
    if (!is_floating(type)) return a < b;
    return to_real(a) < to_real(b) || (std::isnan(to_real(b)) && !std::isnan(to_real(a)));
  };
  const int64_t size = sizes[how.axis];
  const int64_t step = row_major_strides(sizes)[how.axis];
  HostTensor result(values.size() / size * count);
  Shape order(size);
  for (int64_t row = 0; row < values.size() / size; ++row) {
    const auto at = [&](int64_t k) { return values[(row / step * size + k) * step + row % step]; };
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, [&](int64_t a, int64_t b) {
      return how.descending ? is_less(at(b), at(a)) : is_less(at(a), at(b));
    });
    for (int64_t k = 0; k < count; ++k) result[(row / step * count + k) * step + row % step] = order[k];
  }
  return result;
}

}  // namespace fusewright::evaluator
