// The primitives that combine many elements: reductions, scans, recurrences and scatters.
#include <algorithm>

#include "ir/support/error.h"
#include "runtime/evaluator/compensated.h"
#include "runtime/evaluator/expressions.h"
#include "runtime/evaluator/primitives.h"

namespace fusewright::evaluator {
namespace {

using Row = Eigen::Map<const HostTensor>;

template <class Expressions, class Number>
Number combine_numbers(Op op, Number a, Number b) {
  switch (op) {
    case Op::Add: return Expressions::add(a, b);
    case Op::Mul: return Expressions::mul(a, b);
    case Op::Min: return Expressions::min(a, b);
    case Op::Max: return Expressions::max(a, b);
    default: return b;
  }
}

Element combine_elements(Op op, DType type, Element a, Element b) {
  if (op == Op::LogAddExp) return to_element(RealExpressions::logaddexp(to_real(a), to_real(b)));
  if (is_floating(type)) return to_element(combine_numbers<RealExpressions>(op, to_real(a), to_real(b)));
  return combine_numbers<IntegerExpressions>(op, a, b);
}

// Takes terms into running totals. A double has bits to spare for every type but float64, whose error would
// grow with the number of terms; so each of those totals has a `lost` beside it, for what rounding took.
struct Accumulation {
  Op op;
  DType type;

  bool compensates() const { return type == DType::Float64 && (op == Op::Add || op == Op::LogAddExp); }

  Element operator()(Element total, double& lost, Element term) const {
    if (!compensates()) return combine_elements(op, type, total, term);
    Compensated sum{to_real(total), lost};
    sum = op == Op::Add ? sum.plus(to_real(term)) : sum.log_plus_exp(to_real(term));
    lost = sum.lost;
    return to_element(sum.value);
  }
};

// The row-major positions of the elements, ordered so that `axes` vary fastest.
HostTensor positions_by_row(const Shape& sizes, const std::vector<int>& axes) {
  std::vector<int> order;
  for (int axis = 0; axis < length(sizes); ++axis) {
    if (!std::ranges::binary_search(axes, axis)) order.push_back(axis);
  }
  order.insert(order.end(), axes.begin(), axes.end());
  const Shape strides = row_major_strides(sizes);
  Shape moved_sizes;
  Shape moved_strides;
  for (const int axis : order) {
    moved_sizes.push_back(sizes[axis]);
    moved_strides.push_back(strides[axis]);
  }
  return strided_offsets(moved_sizes, moved_strides);
}

Element first_position(const Row& row, Element extreme, DType type) {
  const auto matches = [&](Element element) {
    if (!is_floating(type)) return element == extreme;
    return to_real(element) == to_real(extreme) || std::isnan(to_real(element));
  };
  return std::find_if(row.begin(), row.end(), matches) - row.begin();
}

template <class Term>
Element sum_of(const Row& row, DType type, const Term& term) {
  const Accumulation add{Op::Add, type};
  Element total = to_element(0.0);
  double lost = 0;
  for (const Element element : row) total = add(total, lost, to_element(term(to_real(element))));
  return total;
}

Element second_result(Reducer reducer, DType type, const Row& row, Element centre) {
  if (reducer == Reducer::ArgMin || reducer == Reducer::ArgMax) return first_position(row, centre, type);
  if (reducer == Reducer::MaxSumExp)
    return sum_of(row, type, [&](double x) { return std::exp(x - to_real(centre)); });
  const double mean = to_real(centre) / static_cast<double>(row.size());
  return sum_of(row, type, [&](double x) { return (x - mean) * (x - mean); });
}

Element identity_element(Op op, DType type) {
  const Scalar identity = identity_of(op, type);
  return is_floating(type) ? to_element(identity.as_real()) : identity.as_integer();
}

void check_splits(const HostTensor& splits, int64_t count) {
  for (Eigen::Index k = 0; k < splits.size(); ++k) {
    if (splits[k] < 0 || splits[k] > count) {
      fail(ErrorKind::Index, "row_splits must lie between 0 and the number of values, ", count,
           ", but entry ", k, " is ", splits[k]);
    }
    if (k > 0 && splits[k] < splits[k - 1]) {
      fail(ErrorKind::Index, "row_splits must not decrease, but entry ", k, " is ", splits[k], " after ",
           splits[k - 1]);
    }
  }
}

}  // namespace

std::pair<HostTensor, HostTensor> reduce(const Reduce& how, DType type, const Shape& sizes,
                                         const HostTensor& values) {
  Shape kept = sizes;
  for (const int axis : how.axes) kept[axis] = 1;
  const Accumulation accumulate{centre_op(how.reducer), type};
  HostTensor first = HostTensor::Constant(element_count(kept), identity_element(accumulate.op, type));
  HostTensor second = HostTensor::Zero(has_two_results(how.reducer) ? first.size() : 0);
  if (values.size() == 0) return {first, second};
  const HostTensor rows = take(values, positions_by_row(sizes, how.axes));
  const int64_t width = rows.size() / first.size();
  for (int64_t i = 0; i < first.size(); ++i) {
    const Row row(rows.data() + i * width, width);
    Element centre = first[i];
    double lost = 0;
    for (const Element element : row) centre = accumulate(centre, lost, element);
    first[i] = centre;
    if (has_two_results(how.reducer)) second[i] = second_result(how.reducer, type, row, centre);
  }
  return {std::move(first), std::move(second)};
}

HostTensor scan(const Scan& how, DType type, const Shape& sizes, const HostTensor& values) {
  HostTensor result = values;
  // A sum starts from +0.
  if (how.combine == Op::Add && is_floating(type))
    result = values.unaryExpr([](Element element) { return to_element(to_real(element) + 0.0); });
  const int64_t step = row_major_strides(sizes)[how.axis];
  const int64_t slab = step * sizes[how.axis];
  const Accumulation accumulate{how.combine, type};
  std::vector<double> lost;
  for (int64_t start = 0; start < result.size(); start += slab) {
    lost.assign(step, 0);
    for (int64_t i = start + step; i < start + slab; ++i)
      result[i] = accumulate(result[i - step], lost[i % step], result[i]);
  }
  return result;
}

HostTensor recurrence(const Scan& how, const Shape& sizes, const HostTensor& factors,
                      const HostTensor& terms) {
  HostTensor result(terms.size());
  const int64_t step = row_major_strides(sizes)[how.axis];
  const int64_t slab = step * sizes[how.axis];
  std::vector<Compensated> states;
  for (int64_t start = 0; start < result.size(); start += slab) {
    states.assign(step, {});
    for (int64_t done = 0; done < slab; ++done) {
      const int64_t i = start + (how.reverse ? slab - 1 - done : done);
      Compensated& state = states[i % step];
      state = state.times_plus(to_real(factors[i]), to_real(terms[i]));
      result[i] = to_element(state.value);
    }
  }
  return result;
}

HostTensor reduce_segments(Op combine, DType type, const Shape& sizes, const HostTensor& values,
                           const HostTensor& splits) {
  check_splits(splits, sizes[0]);
  const int64_t columns = sizes[1];
  const Accumulation accumulate{combine, type};
  HostTensor result = HostTensor::Constant((splits.size() - 1) * columns, identity_element(combine, type));
  std::vector<double> lost;
  for (Eigen::Index row = 0; row + 1 < splits.size(); ++row) {
    lost.assign(columns, 0);
    for (int64_t i = splits[row] * columns; i < splits[row + 1] * columns; ++i) {
      Element& total = result[row * columns + i % columns];
      total = accumulate(total, lost[i % columns], values[i]);
    }
  }
  return result;
}

HostTensor search(const HostTensor& splits, int64_t count) {
  check_splits(splits, count);
  HostTensor result(count);
  Element passed = 0;
  for (int64_t i = 0; i < count; ++i) {
    while (passed < splits.size() && splits[passed] <= i) ++passed;
    result[i] = passed;
  }
  return result;
}

HostTensor scatter(Op combine, DType type, HostTensor base, const HostTensor& offsets,
                   const HostTensor& updates) {
  const Accumulation accumulate{combine, type};
  const bool compensates = accumulate.compensates();
  std::vector<double> lost(compensates ? base.size() : 1);
  for (Eigen::Index i = 0; i < updates.size(); ++i)
    base[offsets[i]] = accumulate(base[offsets[i]], lost[compensates ? offsets[i] : 0], updates[i]);
  return base;
}

}  // namespace fusewright::evaluator
