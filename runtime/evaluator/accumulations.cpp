// The primitives that combine many elements: reductions, scans, recurrences and scatters.
#include <algorithm>

#include "ir/support/error.h"
#include "runtime/evaluator/compensated.h"
#include "runtime/evaluator/expressions.h"
#include "runtime/evaluator/primitives.h"

namespace fusewright::evaluator {
namespace {

// An online reduction takes about this many elements at a time, so that its temporaries stay in the cache.
constexpr int64_t kElementsAtATime = 4096;

template <class Expressions, class Number>
Number combine_numbers(Op op, Number a, Number b) {
  switch (op) {
    case Op::Add: return Expressions::add(a, b);
    case Op::Mul: return Expressions::mul(a, b);
    case Op::Min: return Expressions::min(a, b);
    case Op::Max: return Expressions::max(a, b);
    case Op::Copy: return b;
    default: fail(ErrorKind::Internal, "internal error: nothing combines by ", info(op).name);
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

Element identity_element(Op op, DType type) { return element_of(identity_of(op, type), type); }

// Reduces each run of `width` elements.
HostTensor reduce_rows(Op op, DType type, const HostTensor& rows, int64_t width) {
  const Accumulation accumulate{op, type};
  HostTensor totals = HostTensor::Constant(rows.size() / width, identity_element(op, type));
  for (int64_t row = 0; row < totals.size(); ++row) {
    double lost = 0;
    for (const Element element : rows.segment(row * width, width))
      totals[row] = accumulate(totals[row], lost, element);
  }
  return totals;
}

// Does a combiner's arithmetic on whole tensors, in double.
class TensorArithmetic final : public Arithmetic {
 public:
  Id add(HostTensor tensor, DType type) {
    values_.emplace_back(std::move(tensor), type);
    return length(values_) - 1;
  }
  const HostTensor& operator[](Id value) const { return values_[value].first; }

  DType dtype(Id value) const override { return values_[value].second; }
  Id constant_like(Id model, Scalar value) override {
    return add(HostTensor::Constant((*this)[model].size(), element_of(value, dtype(model))), dtype(model));
  }
  Id map(Op op, std::vector<Id> operands) override {
    std::vector<const HostTensor*> tensors;
    for (const Id operand : operands) tensors.push_back(&(*this)[operand]);
    const DType type = dtype(operands.back());
    return add(evaluator::map(op, type, tensors, Precision::Wide), result_type(op, type));
  }

 private:
  std::vector<std::pair<HostTensor, DType>> values_;
};

// The second results of some whole rows, whose first results are known. So nothing needs rescaling.
HostTensor second_results(const Reduce& how, DType type, std::vector<HostTensor> rows,
                          const HostTensor& firsts) {
  const Combiner& combiner = how.combiner();
  const int64_t width = rows[0].size() / firsts.size();
  const DType second_type = combiner.second_type(type);
  TensorArithmetic a;
  const Arithmetic::Id first = a.add(firsts, type);
  const Arithmetic::Id statistic =
      combiner.statistic(a, first, a.constant_like(first, Scalar::integer(width)));
  Combiner::Element element{.rate = how.rate};
  for (HostTensor& operand : rows) element.operands.push_back(a.add(std::move(operand), type));
  element.statistic = a.add(take(a[statistic], strided_offsets({firsts.size(), width}, {1, 0})), type);
  if (combiner.finds_position)
    element.position = a.add(strided_offsets({firsts.size(), width}, {0, 1}), DType::Int64);
  const Arithmetic::Id terms = combiner.term(a, element);
  const Arithmetic::Id total =
      a.add(reduce_rows(*combiner.combine_second, second_type, a[terms], width), second_type);
  return a[how.finishes ? combiner.finish(a, first, total) : total];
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
                                         Operands operands) {
  int64_t width = 1;
  for (const int axis : how.axes) width *= sizes[axis];
  std::vector<HostTensor> rows;
  for (const HostTensor* operand : operands)
    rows.push_back(take(*operand, positions_by_row(sizes, how.axes)));
  HostTensor first = reduce_rows(how.combiner().combine, type, rows[0], width);
  HostTensor second(how.combiner().is_online() ? first.size() : 0);
  const int64_t step = ceil_div(kElementsAtATime, width);
  for (int64_t row = 0; row < second.size(); row += step) {
    const int64_t count = std::min(step, second.size() - row);
    std::vector<HostTensor> some;
    for (const HostTensor& operand : rows) some.emplace_back(operand.segment(row * width, count * width));
    second.segment(row, count) = second_results(how, type, std::move(some), first.segment(row, count));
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
  const int64_t columns = sizes[1];
  HostTensor offsets(values.size());
  // Values outside all rows go to two extra ones, at either end.
  const HostTensor rows = search(splits, sizes[0]);
  for (int64_t i = 0; i < values.size(); ++i) offsets[i] = rows[i / columns] * columns + i % columns;
  const HostTensor base =
      HostTensor::Constant((splits.size() + 1) * columns, identity_element(combine, type));
  return scatter(combine, type, base, offsets, values).segment(columns, (splits.size() - 1) * columns);
}

HostTensor search(const HostTensor& splits, int64_t count) {
  check_splits(splits, count);
  HostTensor result(count);
  for (int64_t i = 0; i < count; ++i)
    result[i] = std::upper_bound(splits.begin(), splits.end(), i) - splits.begin();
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
