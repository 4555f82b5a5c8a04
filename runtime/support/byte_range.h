// The memory that a strided tensor spans. Strides may be negative.
#pragma once

#include <cstdint>
#include <span>

#include "ir/dtype.h"

namespace fusewright {

// From a tensor's lowest byte to just past its highest, measured from element 0.
struct ByteRange {
  int64_t begin = 0;
  int64_t end = 0;

  size_t size() const { return static_cast<size_t>(end - begin); }
};

inline ByteRange byte_range(DType type, std::span<const int64_t> sizes, std::span<const int64_t> strides) {
  const int64_t element = size_of(type);
  ByteRange range = {.end = element};
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] == 0) return {};
    (strides[axis] < 0 ? range.begin : range.end) += (sizes[axis] - 1) * strides[axis] * element;
  }
  return range;
}

}  // namespace fusewright
