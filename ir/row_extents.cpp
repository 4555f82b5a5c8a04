// Builds the nodes that compute and validate the rows of a segmented reduction.
#include "ir/row_extents.h"

#include "ir/support/text.h"

namespace fusewright {

RowExtents row_extents(Builder& b, NodeId splits, int64_t count, std::string_view operation) {
  const std::string failure = text(operation, ": row_splits decrease or are out of range");
  // iota[n] is n, so this gather returns its indices, and its bounds check validates them.
  const auto checked = [&](NodeId numbers) {
    return b.gather(b.iota(count + 1), {numbers}, {{Index::variable(1, count + 1)}, {count + 1}, failure});
  };
  const NodeId wide = b.cast(splits, DType::Int64);
  const int64_t rows = b[splits].elements() - 1;
  const NodeId starts = checked(b.slice(wide, 0, 0, rows));
  const NodeId ends = checked(b.slice(wide, 0, 1, rows));
  return {starts, ends, checked(b.map(Op::Sub, {ends, starts}))};
}

}  // namespace fusewright
