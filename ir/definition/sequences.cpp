// Records and binds linear recurrences and segmented reductions.
#include <algorithm>
#include <array>

#include "ir/definition/binder.h"
#include "ir/definition/fusion.h"

namespace fusewright {
namespace {

constexpr std::array<std::string_view, 6> kSegmentReductions = {"sum", "mean",      "min",
                                                                "max", "logsumexp", "argmax"};
constexpr int64_t kPositionBits = 32;
constexpr int64_t kPositionMask = UINT32_MAX;

Shape with_first(Shape sizes, int64_t first) {
  sizes[0] = first;
  return sizes;
}

// Builds segmented operations on matrices. Axis 0 either holds `count` values, which `splits` divides into
// rows of varying length, or has one element for each such row.
class SegmentedRows {
 public:
  SegmentedRows(Binder& binder, NodeId splits, int64_t count, std::string_view operation)
      : operation_(operation),
        binder_(binder),
        b_(binder.builder),
        splits_(b_.cast(splits, at_least_32_bits(b_.dtype(splits)))),
        rows_(b_[splits_].elements() - 1),
        count_(count) {
    if (rows_ < 0)
      fail(ErrorKind::Value, "row_splits must have one entry more than there are rows, but is empty");
  }

  int64_t rows() const { return rows_; }

  NodeId as_matrix(NodeId node) {
    const Shape sizes = b_.shape(node);
    return b_.reshape(node, {sizes[0], element_count(with_first(sizes, 1))});
  }

  NodeId reduce(std::string_view name, NodeId values, bool last_tie) {
    if (name == "argmax") return argmax(values, last_tie);
    if (name == "logsumexp") return logsumexp(values);
    if (name == "min" || name == "max")
      return b_.segments(name == "min" ? Op::Min : Op::Max, values, splits_);
    const NodeId sums = b_.segments(Op::Add, values, splits_);
    return name == "sum" ? sums : map(Op::Div, {sums, b_.cast(lengths(), b_.dtype(sums))});
  }

  // Gives each value the result of its row, by a gather from the results with a zero row at either end.
  NodeId broadcast(NodeId results) {
    const Shape sizes = with_first(b_.shape(results), count_);
    const NodeId passed = b_.broadcast(column(b_.search(splits_, count_)), sizes);
    const NodeId zero = b_.constant({}, b_.dtype(results), with_first(sizes, 1));
    // No value reads an empty row, so this select changes no result. It is here because computing the lengths
    // checks every split.
    const NodeId used = map(Op::Where, {is_filled(), results, zero});
    const Indices source = {Index::variable(2, rows_ + 2), Index::variable(1, sizes[1])};
    const NodeId table = b_.with_strides(b_.concat({zero, used, zero}, 0), {sizes[1], 1});
    return b_.gather(table, {passed}, {source, {rows_ + 2}});
  }

 private:
  NodeId map(Op op, std::vector<NodeId> operands) { return binder_.map(op, std::move(operands)); }
  NodeId integer(int64_t number, DType type = DType::Int64) {
    return b_.constant(Scalar::integer(number), type);
  }
  NodeId column(NodeId node) { return b_.cast(b_.reshape(node, {b_[node].elements(), 1}), DType::Int64); }
  NodeId lengths() { return column(b_.row_extents(splits_, count_, operation_).lengths); }
  NodeId is_filled() { return map(Op::Gt, {lengths(), integer(0)}); }

  NodeId logsumexp(NodeId values) {
    const DType type = b_.dtype(values);
    const NodeId largest = b_.segments(Op::Max, values, splits_);
    const NodeId is_finite = map(Op::Lt, {map(Op::Abs, {largest}), b_.constant(highest(type), type)});
    const NodeId shift = map(Op::Where, {is_finite, largest, integer(0, type)});
    const NodeId terms = map(Op::Exp, {map(Op::Sub, {values, broadcast(shift)})});
    return map(Op::Add, {map(Op::Log, {b_.segments(Op::Add, terms, splits_)}), shift});
  }

  // Maps values to int32 keys that sort the same way, with NaN the largest and -0 equal to +0.
  NodeId sort_keys(NodeId values) {
    if (b_.dtype(values) == DType::Int32) return values;
    const NodeId most = integer(INT32_MAX, DType::Int32);
    const NodeId bits = b_.reinterpret(values, DType::Int32);
    const NodeId magnitude = map(Op::BitAnd, {bits, most});
    const NodeId key = map(Op::Where, {map(Op::Signbit, {bits}), map(Op::Neg, {magnitude}), magnitude});
    return map(Op::Where, {map(Op::Ne, {values, values}), most, key});
  }

  NodeId argmax(NodeId values, bool last_tie) {
    const NodeId positions = column(b_.iota(count_));
    const bool fits_one_key = size_of(b_.dtype(values)) == 4 && count_ <= kPositionMask;
    const NodeId found = fits_one_key ? argmax_by_keys(values, positions, last_tie)
                                      : argmax_by_matches(values, positions, last_tie);
    return map(Op::Where, {is_filled(), found, integer(-1)});
  }

  // One pass: a max over int64 keys, with the value in the high half and its position in the low half.
  NodeId argmax_by_keys(NodeId values, NodeId positions, bool last_tie) {
    const NodeId flips = integer(last_tie ? 0 : kPositionMask);
    const NodeId high =
        map(Op::ShiftLeft, {b_.cast(sort_keys(values), DType::Int64), integer(kPositionBits)});
    const NodeId keys = map(Op::BitOr, {high, map(Op::BitXor, {positions, flips})});
    return map(Op::BitXor,
               {map(Op::BitAnd, {b_.segments(Op::Max, keys, splits_), integer(kPositionMask)}), flips});
  }

  // Two passes: the max, then the first or last position that has it.
  NodeId argmax_by_matches(NodeId values, NodeId positions, bool last_tie) {
    const NodeId largest = broadcast(b_.segments(Op::Max, values, splits_));
    const NodeId wins = map(Op::BitOr, {map(Op::Eq, {values, largest}), map(Op::Ne, {values, values})});
    const Op pick = last_tie ? Op::Max : Op::Min;
    const NodeId nowhere = b_.constant(identity_of(pick, DType::Int64), DType::Int64);
    return b_.segments(pick, map(Op::Where, {wins, positions, nowhere}), splits_);
  }

  std::string_view operation_;
  Binder& binder_;
  Builder& b_;
  NodeId splits_;
  int64_t rows_;
  int64_t count_;
};

void check_segmented(const Fusion& fusion, const Value& tensor, std::string_view argument,
                     const Value& splits) {
  fusion.check_tensor(tensor, argument);
  fusion.check_tensor(splits, "row_splits");
  fusion.check_plain(tensor, argument);
  fusion.check_plain(splits, "row_splits");
  if (tensor.rank == 0)
    fusion.reject(ErrorKind::Value, argument, " must have rank 1 or more, but has rank 0");
  if (splits.rank != 1)
    fusion.reject(ErrorKind::Value, "row_splits must have rank 1, but has rank ", splits.rank);
  if (is_integer(splits.dtype)) return;
  fusion.reject(ErrorKind::Type, "row_splits must be integers, but has dtype ", name_of(splits.dtype));
}

DType segment_type(std::string_view name, DType given) {
  if (name == "argmax") return DType::Int64;
  if (is_floating(given) || name == "min" || name == "max") return given;
  return name == "sum" ? DType::Int64 : DType::Float32;
}

}  // namespace

Value Fusion::recurrence(const Value& a, const Value& b, int axis, const std::optional<Value>& initial,
                         bool reverse) {
  const Scope scope(*this, "linear_recurrence");
  const DType type = operand_type(Op::Fma, {a, b});
  const int rank = std::max(a.rank, b.rank);
  axis = checked_axis(axis, rank);
  if (initial) check_numeric(*initial, "init");
  if (initial) check_real(*initial, "init");
  if (initial && initial->rank >= rank) {
    reject(ErrorKind::Value, "init must have a rank below ", rank, ", but has rank ", initial->rank);
  }
  return record(
      Value::tensor(type, rank),
      {Opcode::Recurrence, {a, b, initial.value_or(Value::none())}, {.axes = {axis}, .reverse = reverse}});
}

BoundValue Binder::bind_recurrence(const Primitive& p) {
  const int axis = p.axis();
  const DType wide = compute_type(p.dtype);
  const NodeId factors = node(p[0], wide);
  const NodeId terms = node(p[1], wide);
  const Shape common = builder.shape(map(Op::Add, {factors, terms}));
  std::optional<NodeId> initial;
  if (!p[2].is_none()) {
    Shape one_step = common;
    one_step[axis] = 1;
    initial = builder.reshape(broadcast(node(p[2], wide), without_axes(common, {axis}), "init"), one_step);
  }
  const NodeId states =
      builder.recurrence(builder.broadcast(factors, common), builder.broadcast(terms, common), axis,
                         p.attributes.reverse, initial);
  return builder.cast(states, p.dtype);
}

Value Fusion::segment_reduce(std::string_view name, const Value& values, const Value& splits, bool last_tie) {
  const Scope scope(*this, "segment_reduce");
  check_segmented(*this, values, "values", splits);
  if (std::ranges::count(kSegmentReductions, name) == 0) {
    reject(ErrorKind::Value, "op must be one of ", join(kSegmentReductions), ", but is '", name, "'");
  }
  return record(Value::tensor(segment_type(name, values.dtype), values.rank),
                {Opcode::SegmentReduce, {values, splits}, {.text = std::string(name), .last_tie = last_tie}});
}

BoundValue Binder::bind_segment_reduce(const Primitive& p) {
  const std::string& name = p.attributes.text;
  const DType wide = at_least_32_bits(name == "argmax" ? p[0].dtype : p.dtype);
  const Shape own = shape(p[0]);
  SegmentedRows segmented(*this, node(p[1]), own[0], "segment_reduce");
  NodeId rows = segmented.reduce(name, segmented.as_matrix(node(p[0], wide)), p.attributes.last_tie);
  if (!is_floating(p.dtype) && size_of(p.dtype) < 4) {
    // An empty row must get the identity of the result's type, not that of the wider one.
    const Op op = name == "min" ? Op::Min : Op::Max;
    rows = map(op, {rows, builder.constant(identity_of(op, p.dtype), wide)});
  }
  return builder.reshape(builder.cast(rows, p.dtype), with_first(own, segmented.rows()));
}

Value Fusion::segment_broadcast(const Value& rows, const Value& splits, const Value& count) {
  const Scope scope(*this, "segment_broadcast");
  check_segmented(*this, rows, "rows", splits);
  need_integers({count}, "size");
  return record(Value::tensor(rows.dtype, rows.rank), {Opcode::SegmentBroadcast, {rows, splits, count}});
}

BoundValue Binder::bind_segment_broadcast(const Primitive& p) {
  const Shape own = shape(p[0]);
  const int64_t count = sizes(p.operands_from(2))[0];
  SegmentedRows segmented(*this, node(p[1]), count, "segment_broadcast");
  if (own[0] != segmented.rows()) {
    fail(ErrorKind::Value, "rows must have ", segmented.rows(), " elements along axis 0, one fewer than ",
         "row_splits, but has ", own[0]);
  }
  return builder.reshape(segmented.broadcast(segmented.as_matrix(node(p[0]))), with_first(own, count));
}

}  // namespace fusewright
