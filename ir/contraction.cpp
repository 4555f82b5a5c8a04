#include "ir/contraction.h"

#include <algorithm>

#include "ir/support/error.h"

namespace fusewright {
namespace {

// The shape [..., rows, terms, columns] to which both operands broadcast. Nothing if they do not agree.
std::optional<Shape> common_shape(Shape left, Shape right) {
  if (left[left.size() - 2] != right[right.size() - 2]) return std::nullopt;
  const size_t rank = std::max(left.size(), right.size());
  left.insert(left.begin(), rank - left.size(), 1);
  right.insert(right.begin(), rank - right.size(), 1);
  for (size_t axis = 0; axis < rank; ++axis) {
    if (left[axis] == 1) left[axis] = right[axis];
    if (right[axis] != 1 && right[axis] != left[axis]) return std::nullopt;
  }
  return left;
}

}  // namespace

NodeId contract(Builder& builder, NodeId left, NodeId right) {
  const bool has_rows = builder[left].rank() > 1;
  const bool has_columns = builder[right].rank() > 1;
  Shape left_sizes = builder.shape(left);
  Shape right_sizes = builder.shape(right);
  if (!has_rows) left_sizes.insert(left_sizes.begin(), 1);
  if (!has_columns) right_sizes.push_back(1);
  left_sizes.push_back(1);
  right_sizes.insert(right_sizes.end() - 2, 1);
  std::optional<Shape> sizes = common_shape(left_sizes, right_sizes);
  if (!sizes) {
    fail(ErrorKind::Value, "the shapes ", shape_text(builder.shape(left)), " and ",
         shape_text(builder.shape(right)), " cannot be multiplied");
  }
  const auto factor = [&](NodeId value, const Shape& own) {
    const NodeId wide = builder.cast(value, compute_type(builder.dtype(value)));
    return builder.broadcast(builder.reshape(wide, own), *sizes);
  };
  const NodeId terms = builder.map(Op::Mul, {factor(left, left_sizes), factor(right, right_sizes)});
  const int axis = length(*sizes) - 2;
  Shape result = *sizes;
  result[axis] = 1;
  const NodeId sum =
      builder[terms].elements() > element_count(result)
          ? builder.add(
                {Reduce{.axes = {axis}, .is_contraction = true}, builder.dtype(terms), result, {terms}})
          : builder.reduce(Reducer::Sum, terms, {axis});
  if (!has_columns) result.pop_back();
  result.erase(result.begin() + axis - (has_rows ? 0 : 1), result.begin() + axis + 1);
  return builder.reshape(sum, result);
}

}  // namespace fusewright
