#include "ir/combiners.h"

#include <algorithm>
#include <array>
#include <limits>

namespace fusewright {
namespace {

using Id = Arithmetic::Id;
using Element = Combiner::Element;
using Partial = Combiner::Partial;

Id times(Arithmetic& a, Id x, double factor) {
  return factor == 1 ? x : a.map(Op::Mul, {x, a.constant_like(x, Scalar::real(factor))});
}

// argmin and argmax: the least position that has the extreme. NaN counts as the extreme.
Id position_if_extreme(Arithmetic& a, Id position, Id value, Id extreme) {
  Id is_extreme = a.map(Op::Eq, {value, extreme});
  if (is_floating(a.dtype(value))) is_extreme = a.map(Op::BitOr, {is_extreme, a.map(Op::Ne, {value, value})});
  return a.map(Op::Where, {is_extreme, position, a.constant_like(position, highest(a.dtype(position)))});
}

constexpr Combiner position_of(std::string_view name, Op extreme) {
  return {.name = name,
          .combine = extreme,
          .combine_second = Op::Min,
          .finds_position = true,
          .lift = [](Arithmetic& a, const Element& e) -> std::vector<Id> {
            return {position_if_extreme(a, e.position, e.operands[0], e.statistic)};
          },
          .rescale =
              [](Arithmetic& a, const Partial& p) {
                return position_if_extreme(a, p.total, p.old_statistic, p.new_statistic);
              }};
}

// The terms subtract a finite number, even while the running max is infinite. A masked prefix then adds 0 and
// a term of +inf adds infinity, where either would turn the sum into NaN.
Id finite_max(Arithmetic& a, Id max, Id /*count*/) {
  const double largest = info(a.dtype(max)).largest;
  const Id bounded = a.map(Op::Max, {max, a.constant_like(max, Scalar::real(-largest))});
  return a.map(Op::Min, {bounded, a.constant_like(max, Scalar::real(largest))});
}

// Undoes finite_max for a row whose max is infinite, where exp(v - max v) is NaN.
Id nan_if_infinite(Arithmetic& a, Id max, Id sum) {
  const Id is_infinite = a.map(Op::Eq, {a.map(Op::Abs, {max}), a.constant_like(max, highest(a.dtype(max)))});
  const Id nan = a.constant_like(sum, Scalar::real(std::numeric_limits<double>::quiet_NaN()));
  return a.map(Op::Where, {is_infinite, nan, sum});
}

Id exponent(Arithmetic& a, Id x, Id max, double rate) { return times(a, a.map(Op::Sub, {x, max}), rate); }

// max v; sum(exp(rate * (v - max v))).
constexpr Combiner kMaxSumExp = {
    .name = "maxsumexp",
    .combine = Op::Max,
    .combine_second = Op::Add,
    .statistic = finite_max,
    .lift = [](Arithmetic& a, const Element& e) -> std::vector<Id> {
      return {a.exp_of_nonpositive(exponent(a, e.operands[0], e.statistic, e.rate))};
    },
    .rescale =
        [](Arithmetic& a, const Partial& p) {
          return a.map(
              Op::Mul,
              {p.total, a.exp_of_nonpositive(exponent(a, p.old_statistic, p.new_statistic, p.rate))});
        },
    .finish = nan_if_infinite};

// Until an unmasked element is seen, the masked ones have exp(0) = 1, and weights as large as the mask
// (-FLT_MAX) would overflow the sum. So while the max is as low as a mask, the sum is kept scaled down.
Id weight_scale(Arithmetic& a, Id max) {
  constexpr double kHighestMask = -8192;
  const auto number = [&](double value) { return a.constant_like(max, Scalar::real(value)); };
  return a.map(Op::Where, {a.map(Op::Lt, {max, number(kHighestMask)}), number(0x1p-32), number(1)});
}

std::vector<Id> lift_weighted(Arithmetic& a, const Element& e) {
  return {a.map(Op::Exp, {exponent(a, e.operands[0], e.statistic, e.rate)}),
          a.map(Op::Mul, {e.operands[1], weight_scale(a, e.statistic)})};
}

Id rescale_weighted(Arithmetic& a, const Partial& p) {
  const Id decay = a.map(Op::Exp, {exponent(a, p.old_statistic, p.new_statistic, p.rate)});
  const Id growth = a.map(Op::Div, {weight_scale(a, p.new_statistic), weight_scale(a, p.old_statistic)});
  return a.map(Op::Mul, {p.total, a.map(Op::Mul, {decay, growth})});
}

// max v; sum(exp(rate * (v - max v)) * w). It uses the precise Exp, since a weight can magnify its error.
constexpr Combiner kMaxWeightedSumExp = {.name = "maxweightedsumexp",
                                         .combine = Op::Max,
                                         .combine_second = Op::Add,
                                         .operands = 2,
                                         .statistic = finite_max,
                                         .lift = lift_weighted,
                                         .rescale = rescale_weighted,
                                         .finish = [](Arithmetic& a, Id max, Id sum) {
                                           return nan_if_infinite(
                                               a, max, a.map(Op::Div, {sum, weight_scale(a, max)}));
                                         }};

// max v; sum(exp(rate * (v - max v)) * 2^-24 * w), or 0 for a row that is all -inf. Like an average, the
// scaled sum cannot overflow, whatever finite weights lie under a mask.
constexpr double kExponentialScale = 0x1p-24;
constexpr Combiner kMaxScaledSumExp = {.name = "maxscaledsumexp",
                                       .combine = Op::Max,
                                       .combine_second = Op::Add,
                                       .operands = 2,
                                       .max_weight = kExponentialScale,
                                       .statistic = finite_max,
                                       .lift = [](Arithmetic& a, const Element& e) -> std::vector<Id> {
                                         return {times(a, kMaxSumExp.lift(a, e)[0], kExponentialScale),
                                                 e.operands[1]};
                                       },
                                       .rescale = kMaxSumExp.rescale};

// sum v; sum((v - mean v)^2), by the parallel form of Welford's method.
constexpr Combiner kMoments = {
    .name = "moments",
    .combine = Op::Add,
    .combine_second = Op::Add,
    .needs_count = true,
    .statistic = [](Arithmetic& a, Id sum, Id count) { return a.map(Op::Div, {sum, count}); },
    .lift = [](Arithmetic& a, const Element& e) -> std::vector<Id> {
      const Id deviation = a.map(Op::Sub, {e.operands[0], e.statistic});
      return {deviation, deviation};
    },
    .rescale =
        [](Arithmetic& a, const Partial& p) {
          const Id shift = a.map(Op::Sub, {p.old_statistic, p.new_statistic});
          return a.map(Op::Fma, {a.map(Op::Mul, {p.count, shift}), shift, p.total});
        }};

constexpr std::array kCombiners = {Combiner{"sum", Op::Add},
                                   Combiner{"prod", Op::Mul},
                                   Combiner{"amin", Op::Min},
                                   Combiner{"amax", Op::Max},
                                   position_of("argmin", Op::Min),
                                   position_of("argmax", Op::Max),
                                   kMaxSumExp,
                                   kMaxWeightedSumExp,
                                   kMaxScaledSumExp,
                                   kMoments};

}  // namespace

Id Combiner::term(Arithmetic& arithmetic, const Element& element) const {
  const std::vector<Id> factors = lift(arithmetic, element);
  return factors.size() == 1 ? factors[0] : arithmetic.map(Op::Mul, factors);
}

const Combiner& combiner_of(Reducer reducer) { return kCombiners.at(static_cast<size_t>(reducer)); }

std::optional<Reducer> find_reducer(std::string_view name) {
  const auto* const row = std::ranges::find(kCombiners, name, &Combiner::name);
  if (row == kCombiners.end()) return std::nullopt;
  return static_cast<Reducer>(row - kCombiners.begin());
}

Reducer plain_reducer(Op combine) {
  return static_cast<Reducer>(std::ranges::find(kCombiners, combine, &Combiner::combine) -
                              kCombiners.begin());
}

}  // namespace fusewright
