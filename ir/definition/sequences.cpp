// Linear recurrences, and reductions over ragged rows.
#include <algorithm>
#include <array>

#include "ir/definition/binder.h"
#include "ir/definition/fusion.h"
#include "ir/row_extents.h"

namespace fusewright {
namespace {

constexpr std::array<std::string_view, 6> kSegmentReductions = {"sum", "mean",      "min",
                                                                "max", "logsumexp", "argmax"};
constexpr int64_t kWordBits = 32;
constexpr int64_t kLowWord = UINT32_MAX;

Shape with_first(Shape sizes, int64_t first) {
  sizes[0] = first;
  return sizes;
}

// Operations on tensors of rank 2 whose first axis is cut into rows, or has one element for each.
class RaggedRows {
 public:
  RaggedRows(Binder& binder, const Value& splits, int64_t count, std::string_view operation)
      : operation_(operation),
        binder_(binder),
        b_(binder.builder),
        splits_(binder.node(splits, std::max(splits.dtype, DType::Int32))),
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

  NodeId spread(NodeId results) {
    const Shape sizes = with_first(b_.shape(results), count_);
    const NodeId passed = b_.broadcast(column(b_.search(splits_, count_)), sizes);
    const NodeId zero = b_.constant({}, b_.dtype(results), with_first(sizes, 1));
    // No element reads an empty row, so the choice changes nothing. Stored, it has every split checked.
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
  NodeId lengths() { return column(row_extents(b_, splits_, count_, operation_).lengths); }
  NodeId is_filled() { return map(Op::Gt, {lengths(), integer(0)}); }

  NodeId logsumexp(NodeId values) {
    const DType type = b_.dtype(values);
    const NodeId largest = b_.segments(Op::Max, values, splits_);
    const NodeId is_finite = map(Op::Lt, {map(Op::Abs, {largest}), b_.constant(highest(type), type)});
    const NodeId shift = map(Op::Where, {is_finite, largest, integer(0, type)});
    const NodeId terms = map(Op::Exp, {map(Op::Sub, {values, spread(shift)})});
    return map(Op::Add, {map(Op::Log, {b_.segments(Op::Add, terms, splits_)}), shift});
  }

  // int32 in the order of the values, in which NaN is the largest and the zeros are equal.
  NodeId ranks(NodeId values) {
    if (b_.dtype(values) == DType::Int32) return values;
    const NodeId most = integer(INT32_MAX, DType::Int32);
    const NodeId bits = b_.reinterpret(values, DType::Int32);
    const NodeId size = map(Op::BitAnd, {bits, most});
    const NodeId rank = map(Op::Where, {map(Op::Signbit, {bits}), map(Op::Neg, {size}), size});
    return map(Op::Where, {map(Op::Ne, {values, values}), most, rank});
  }

  NodeId argmax(NodeId values, bool last_tie) {
    const NodeId positions = column(b_.iota(count_));
    const bool fits_one_word = size_of(b_.dtype(values)) == 4 && count_ <= kLowWord;
    const NodeId found = fits_one_word ? argmax_by_keys(values, positions, last_tie)
                                       : argmax_by_matches(values, positions, last_tie);
    return map(Op::Where, {is_filled(), found, integer(-1)});
  }

  // One pass: the largest of keys that have the value's rank above its position.
  NodeId argmax_by_keys(NodeId values, NodeId positions, bool last_tie) {
    const NodeId flips = integer(last_tie ? 0 : kLowWord);
    const NodeId high = map(Op::ShiftLeft, {b_.cast(ranks(values), DType::Int64), integer(kWordBits)});
    const NodeId keys = map(Op::BitOr, {high, map(Op::BitXor, {positions, flips})});
    return map(Op::BitXor,
               {map(Op::BitAnd, {b_.segments(Op::Max, keys, splits_), integer(kLowWord)}), flips});
  }

  NodeId argmax_by_matches(NodeId values, NodeId positions, bool last_tie) {
    const NodeId largest = spread(b_.segments(Op::Max, values, splits_));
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

void check_ragged(const Fusion& fusion, const Value& tensor, std::string_view argument, const Value& splits) {
  fusion.check_tensor(tensor, argument);
  fusion.check_tensor(splits, "row_splits");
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
  if (initial && initial->rank >= rank) {
    reject(ErrorKind::Value, "init must have a rank below ", rank, ", but has rank ", initial->rank);
  }
  return record(Value::tensor(type, rank), [=](Binder& binder) {
    Builder& builder = binder.builder;
    const DType wide = compute_type(type);
    const NodeId factors = binder.node(a, wide);
    const NodeId terms = binder.node(b, wide);
    const Shape sizes = builder.shape(binder.map(Op::Add, {factors, terms}));
    std::optional<NodeId> state;
    if (initial) {
      Shape one_step = sizes;
      one_step[axis] = 1;
      state = builder.reshape(
          binder.broadcast(binder.node(*initial, wide), without_axes(sizes, {axis}), "init"), one_step);
    }
    const NodeId states = builder.recurrence(builder.broadcast(factors, sizes),
                                             builder.broadcast(terms, sizes), axis, reverse, state);
    return builder.cast(states, type);
  });
}

Value Fusion::segment_reduce(std::string_view name, const Value& values, const Value& splits, bool last_tie) {
  const Scope scope(*this, "segment_reduce");
  check_ragged(*this, values, "values", splits);
  const auto* known = std::ranges::find(kSegmentReductions, name);
  if (known == kSegmentReductions.end()) {
    reject(ErrorKind::Value, "op must be one of ", join(kSegmentReductions), ", but is '", name, "'");
  }
  const DType type = segment_type(name, values.dtype);
  const DType wide = std::max(compute_type(name == "argmax" ? values.dtype : type), DType::Int32);
  return record(Value::tensor(type, values.rank), [=](Binder& binder) {
    const Shape sizes = binder.shape(values);
    RaggedRows ragged(binder, splits, sizes[0], "segment_reduce");
    NodeId rows = ragged.reduce(*known, ragged.as_matrix(binder.node(values, wide)), last_tie);
    if (!is_floating(type) && size_of(type) < 4) {
      // An empty row gets the identity of the result's own type.
      const Op op = *known == "min" ? Op::Min : Op::Max;
      rows = binder.map(op, {rows, binder.builder.constant(identity_of(op, type), wide)});
    }
    return binder.builder.reshape(binder.builder.cast(rows, type), with_first(sizes, ragged.rows()));
  });
}

Value Fusion::segment_broadcast(const Value& rows, const Value& splits, const Value& count) {
  const Scope scope(*this, "segment_broadcast");
  check_ragged(*this, rows, "rows", splits);
  need_integers({count}, "size");
  return record(Value::tensor(rows.dtype, rows.rank), [=](Binder& binder) {
    const Shape sizes = binder.shape(rows);
    const int64_t elements = binder.sizes({count})[0];
    RaggedRows ragged(binder, splits, elements, "segment_broadcast");
    if (sizes[0] != ragged.rows()) {
      fail(ErrorKind::Value, "rows must have ", ragged.rows(), " elements along axis 0, one fewer than ",
           "row_splits, but has ", sizes[0]);
    }
    return binder.builder.reshape(ragged.spread(ragged.as_matrix(binder.node(rows))),
                                  with_first(sizes, elements));
  });
}

}  // namespace fusewright
