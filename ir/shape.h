// Concrete sizes and strides, and questions about the memory layout that they describe.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace fusewright {

// Sizes or strides, in elements, outermost axis first.
using Shape = std::vector<int64_t>;

constexpr int64_t ceil_div(int64_t count, int64_t step) { return (count + step - 1) / step; }

template <class Container>
constexpr int length(const Container& items) {
  return static_cast<int>(items.size());
}

int64_t element_count(const Shape& sizes);
Shape row_major_strides(const Shape& sizes);
// Dense strides whose axes are in the same memory order as those of the strides `order`. Ties keep logical
// order.
Shape dense_strides_like(const Shape& sizes, const Shape& order);
// The distance in elements from a tensor's first address through its last, gaps included.
int64_t element_span(const Shape& sizes, const Shape& strides);
// Whether both strides give every element the same offset. The stride of an axis of size 1 does not matter.
bool same_layout(const Shape& sizes, const Shape& strides, const Shape& other_strides);
// Conservative: false guarantees that no two elements share an address.
bool may_overlap_itself(const Shape& sizes, const Shape& strides);
std::string shape_text(const Shape& sizes);

}  // namespace fusewright
