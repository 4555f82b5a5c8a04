// The integer keys by which executors order the elements of an ArgSort.
#pragma once

#include "ir/builder.h"

namespace fusewright {

// Maps floats to signed integers that ascend as the floats do, or as they descend. Every NaN counts as the
// same float, above infinity.
struct FloatKeys {
  DType type = DType::Float32;
  bool descending = false;
  bool equates_zeros = true;  // else -0 is below +0, and a key alone gives its float back

  // A key fits in this many bits. It is an int64 for float64, and else an int32.
  int bits() const;
  NodeId encode(Builder& builder, NodeId value) const;
  // Whether the float has its sign bit set and is no NaN.
  NodeId is_negative(Builder& builder, NodeId value) const;
  // `negative` is that bool, and is needed only with `equates_zeros`.
  NodeId decode(Builder& builder, NodeId keys, NodeId negative = -1) const;
};

// An int32 or int64 for each element. They ascend in the order that an ArgSort gives the elements.
NodeId order_keys(Builder& builder, NodeId value, bool descending);

}  // namespace fusewright
