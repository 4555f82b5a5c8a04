// Sorts integer keys along an axis of any length. A Sort node takes rows that a cluster can hold. Longer
// ones take a running top-k or several kernels, which are made of Sort nodes, reductions, scans, gathers and
// scatters.
#pragma once

#include "ir/builder.h"
#include "ir/passes/sort_keys.h"
#include "scheduler/device.h"

namespace fusewright {

struct SortKeys {
  NodeId order = -1;  // int32 or int64; a lesser one comes first
  int bits = 0;       // it fits a signed integer of this many bits
  int64_t bins = 0;   // if not 0, it lies in [0, bins)
  // What is sorted: `order`, shifted left by `low_bits`, above anything that ascends along the axis.
  NodeId packed = -1;
  int low_bits = 0;
  int used_low_bits = 0;  // the others are 0
  // If `order` encodes floats that descend: the floats, and their encoding. Their max is quicker to find
  // than the least key.
  NodeId floats = -1;
  FloatKeys encoding;
  bool may_sum_again = false;  // see recomputed_at()
};

// The int32 position of each element along the axis.
NodeId positions_along(Builder& b, const Shape& sizes, int axis);
// Sets `packed` from `order` and `low`, an int32 in [0, limit). They must fit in 64 bits together.
SortKeys packed_with(Builder& b, SortKeys keys, NodeId low, int64_t limit);
// The two parts of packed keys.
NodeId order_part(Builder& b, const SortKeys& keys, NodeId packed);
NodeId low_part(Builder& b, const SortKeys& keys, NodeId packed);

// The least `count` keys along an axis.
struct Least {
  int axis = 0;
  int64_t count = 1;
  bool is_ordered = true;  // if not, they may come in any order
};

// Those of the packed keys.
NodeId least_keys(Builder& b, const SortKeys& keys, const Least& wanted, const Device& device);
// Their int32 positions, for an `order` of at most 32 bits. `packed` need not be set.
NodeId least_positions(Builder& b, const SortKeys& keys, const Least& wanted, const Device& device);

}  // namespace fusewright
