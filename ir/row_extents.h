// The ragged rows that splits describe, checked.
#pragma once

#include "ir/builder.h"

namespace fusewright {

// int64, with one element for each row.
struct RowExtents {
  NodeId starts = 0;
  NodeId ends = 0;
  NodeId lengths = 0;
};

// Every element lies in [0, count]. Computing `lengths` is an error if the splits decrease or overrun;
// its message names the operation.
RowExtents row_extents(Builder& b, NodeId splits, int64_t count, std::string_view operation);

}  // namespace fusewright
