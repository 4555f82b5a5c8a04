// The public operations that pick or place elements by their indices.
#include <algorithm>
#include <limits>
#include <numeric>

#include "ir/definition/operations.h"

namespace fusewright::ops {
namespace {

constexpr double kRenormEpsilon = 1e-7;  // PyTorch's

// The size that two sizes broadcast to. The operation that uses it checks that they do.
Value broadcast_size(Fusion& fusion, const Value& a, const Value& b) {
  return fusion.map(Op::Where, {fusion.map(Op::Eq, {a, 1}), b, a});
}

// The shape of x[indices], and the subscripts that pick it.
struct Picks {
  Values sizes;
  std::vector<Subscript> subscripts;
};

Picks resolve(Fusion& fusion, const Value& x, OptionalValues indices) {
  fusion.check_tensor(x, "arg");
  if (length(indices) > x.rank) {
    fusion.reject(ErrorKind::Index, "a tensor of rank ", x.rank, " takes at most as many indices, but got ",
                  indices.size());
  }
  indices.resize(x.rank);
  Axes indexed;
  Values common;
  for (int axis = 0; axis < x.rank; ++axis) {
    if (!indices[axis]) continue;
    indexed.push_back(axis);
    if (indices[axis]->rank > 0) common = broadcast_sizes(fusion, common, fusion.sizes(*indices[axis]));
  }
  if (indexed.empty()) fusion.reject(ErrorKind::Index, "expected at least one index, but got none");
  // The indices' axes take the place of the indexed ones if those are neighbours, and else come first.
  const int start = indexed.back() - indexed.front() < length(indexed) ? indexed.front() : 0;
  const int trailing = x.rank - length(indexed) - start;
  Picks picks;
  for (int axis = 0; axis < x.rank; ++axis) {
    if (const std::optional<Value>& index = indices[axis]) {
      picks.subscripts.emplace_back(
          index->rank == 0 ? *index
                           : fusion.unsqueeze(*index, axis_range(index->rank, index->rank + trailing)));
    } else {
      const int kept = length(picks.sizes);
      picks.subscripts.emplace_back(std::in_place_type<int>, kept < start ? kept : kept + length(common));
      picks.sizes.push_back(fusion.size(x, axis));
    }
  }
  picks.sizes.insert(picks.sizes.begin() + start, common.begin(), common.end());
  return picks;
}

// The subscripts of an index that has a position for each element of the result.
std::vector<Subscript> along(const Fusion& fusion, const Value& x, const Value& index, int axis) {
  fusion.check_tensor(x, "arg");
  fusion.check_tensor(index, "index");
  if (index.rank != x.rank) {
    fusion.reject(ErrorKind::Value, "index must be of arg's rank ", x.rank, ", but has rank ", index.rank);
  }
  const Axes axes = axis_range(0, x.rank);
  std::vector<Subscript> subscripts(axes.begin(), axes.end());
  subscripts[fusion.checked_axis(axis, x.rank)] = index;
  return subscripts;
}

// The p-norm of each row. The formula fails at three orders, which count the nonzeros, or take an extreme.
Value row_norms(Fusion& fusion, const Value& x, const Value& order) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const Value magnitudes = fusion.map(Op::Abs, {x});
  const Value total = fusion.reduce(Reducer::Sum, composites::power(fusion, magnitudes, order), {-1}, true);
  Value norms = composites::power(fusion, total, fusion.map(Op::Reciprocal, {order}));
  const auto at_order = [&](double special, Reducer reducer, const Value& terms) {
    if (order.constant && order.constant->as_real() != special) return;
    norms = fusion.map(
        Op::Where, {fusion.map(Op::Eq, {order, special}), fusion.reduce(reducer, terms, {-1}, true), norms});
  };
  at_order(0, Reducer::Sum, fusion.cast(fusion.map(Op::Ne, {x, 0}), x.dtype));
  at_order(kInfinity, Reducer::Max, magnitudes);
  at_order(-kInfinity, Reducer::Min, magnitudes);
  return norms;
}

Value limit_norm(Fusion& fusion, const Value& rows, const Value& max_norm, const Value& norm_type) {
  const Value x = fusion.cast(rows, compute_type(rows.dtype));
  const Value limit = fusion.cast(max_norm, x.dtype);
  const Value norm = row_norms(fusion, x, fusion.cast(norm_type, x.dtype));
  const Value scaled =
      fusion.map(Op::Mul, {x, fusion.map(Op::Div, {limit, fusion.map(Op::Add, {norm, kRenormEpsilon})})});
  return fusion.cast(fusion.map(Op::Where, {fusion.map(Op::Gt, {norm, limit}), scaled, x}), rows.dtype);
}

}  // namespace

Axes axis_range(int first, int end) {
  Axes axes(std::max(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Values broadcast_sizes(Fusion& fusion, Values a, Values b) {
  if (a.size() < b.size()) std::swap(a, b);
  std::transform(b.rbegin(), b.rend(), a.rbegin(), a.rbegin(),
                 [&](const Value& left, const Value& right) { return broadcast_size(fusion, left, right); });
  return a;
}

Value index(Fusion& fusion, const Value& x, const OptionalValues& indices, bool wrap) {
  const Fusion::Scope scope(fusion, "index");
  const Picks picks = resolve(fusion, x, indices);
  return fusion.gather(x, picks.sizes, picks.subscripts, wrap);
}

Value index_put(Fusion& fusion, const Value& x, const OptionalValues& indices, const Value& values,
                Op combine) {
  const Fusion::Scope scope(fusion, "index_put");
  const Picks picks = resolve(fusion, x, indices);
  const Axes surplus = axis_range(0, values.rank - length(picks.sizes));
  const Value updates =
      fusion.expand(surplus.empty() ? values : fusion.squeeze(values, surplus), picks.sizes);
  return fusion.scatter(x, updates, picks.subscripts, combine, true);
}

Value take(Fusion& fusion, const Value& x, const Value& positions, int axis, bool wrap) {
  const Fusion::Scope scope(fusion, "take");
  OptionalValues indices(fusion.checked_axis(axis, x.rank) + 1);
  indices.back() = positions;
  return index(fusion, x, indices, wrap);
}

Value gather(Fusion& fusion, const Value& x, const Value& index, int axis) {
  const Fusion::Scope scope(fusion, "gather");
  const std::vector<Subscript> subscripts = along(fusion, x, index, axis);
  return fusion.gather(x, fusion.sizes(index), subscripts, false);
}

Value take_along_axis(Fusion& fusion, const Value& x, const Value& index, int axis, bool wrap) {
  const Fusion::Scope scope(fusion, "take_along_axis");
  const std::vector<Subscript> subscripts = along(fusion, x, index, axis);
  axis = fusion.checked_axis(axis, x.rank);
  Values sizes = broadcast_sizes(fusion, fusion.sizes(x), fusion.sizes(index));
  sizes[axis] = -1;
  const Value source = fusion.expand(x, sizes);
  sizes[axis] = fusion.size(index, axis);
  return fusion.gather(source, sizes, subscripts, wrap);
}

Value scatter(Fusion& fusion, const Value& x, const Value& index, const Value& source, int axis, Op combine) {
  const Fusion::Scope scope(fusion, "scatter");
  const std::vector<Subscript> subscripts = along(fusion, x, index, axis);
  if (!source.is_scalar() && source.rank != x.rank) {
    fusion.reject(ErrorKind::Value, "src must be a scalar, or of arg's rank ", x.rank, ", but has rank ",
                  source.rank);
  }
  const Axes axes = axis_range(0, x.rank);
  const Value updates = source.is_scalar()
                            ? fusion.full(fusion.sizes(index), source, x.dtype)
                            : fusion.gather(source, fusion.sizes(index), {axes.begin(), axes.end()}, false);
  return fusion.scatter(x, updates, subscripts, combine, false);
}

Value embedding(Fusion& fusion, const Value& table, const Value& rows, const std::optional<Value>& max_norm,
                const Value& norm_type) {
  const Fusion::Scope scope(fusion, "embedding_fwd");
  if (table.rank != 2) fusion.reject(ErrorKind::Value, "weight must be of rank 2, but has rank ", table.rank);
  if (max_norm && !is_floating(table.dtype)) {
    fusion.reject(ErrorKind::Type, "weight must be floating with max_norm, but has dtype ",
                  name_of(table.dtype));
  }
  const Value found = take(fusion, table, rows, 0, false);
  return max_norm ? limit_norm(fusion, found, *max_norm, norm_type) : found;
}

Value triangle(Fusion& fusion, const Value& x, const Value& diagonal, bool upper) {
  const Fusion::Scope scope(fusion, upper ? "triu" : "tril");
  if (x.rank < 2) fusion.reject(ErrorKind::Value, "arg must be of rank 2 or more, but has rank ", x.rank);
  const Value rows = fusion.unsqueeze(fusion.iota(fusion.size(x, -2)), {1});
  const Value distance = fusion.map(Op::Sub, {fusion.iota(fusion.size(x, -1)), rows});
  return fusion.map(
      Op::Where, {apply(fusion, upper ? "ge" : "le", {distance, diagonal}), x, fusion.constant(0, x.dtype)});
}

}  // namespace fusewright::ops
