// The start, end and length of each row of a segmented reduction, as graph nodes that validate the splits.
#pragma once

#include "ir/builder.h"

namespace fusewright {

// int64, with one element for each row.
struct RowExtents {
  NodeId starts = 0;
  NodeId ends = 0;
  NodeId lengths = 0;
};

// Every element is in [0, count]. Computing `lengths` fails if the splits decrease or are out of range, with
// a message that names `operation`.
RowExtents row_extents(Builder& b, NodeId splits, int64_t count, std::string_view operation);

}  // namespace fusewright
