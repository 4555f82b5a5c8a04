// Compensated summation: a total with twice a double's precision, whose error does not grow with its terms.
#pragma once

#include <cmath>

#include "runtime/evaluator/expressions.h"

namespace fusewright::evaluator {

// Infinities, NaN and the sign of zero come out as they do in plain arithmetic.
struct Compensated {
  double value = 0;  // the total, rounded
  double lost = 0;   // by that rounding

  Compensated plus(double term) const {
    const Compensated sum = exact_sum(value, term);
    return settled(sum.value, sum.lost + lost);
  }

  Compensated times_plus(double factor, double term) const {
    const double fused = std::fma(factor, value, term);
    const double product = factor * value;
    const Compensated sum = exact_sum(product, term);
    return settled(fused, (sum.value - fused) + sum.lost + std::fma(factor, value, -product) + factor * lost);
  }

  // log(exp(total) + exp(term))
  Compensated log_plus_exp(double term) const {
    if (!std::isfinite(value) || !std::isfinite(term))
      return settled(RealExpressions::logaddexp(value, term), lost);
    const double lead = (value - term) + lost;
    const double rise = std::log1p(std::exp(-std::abs(lead)));
    return (lead >= 0 ? *this : Compensated{term}).plus(rise);
  }

 private:
  static Compensated exact_sum(double a, double b) {
    const double sum = a + b;
    return {sum, std::abs(a) >= std::abs(b) ? (a - sum) + b : (b - sum) + a};
  }

  static Compensated settled(double rounded, double rest) {
    if (rest == 0 || !std::isfinite(rounded + rest)) return {rounded};
    return exact_sum(rounded, rest);
  }
};

}  // namespace fusewright::evaluator
