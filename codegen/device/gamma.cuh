// The relatives of the gamma function. The evaluator compiles this text too (runtime/evaluator/special.h).

// @helper op_erfcx
// exp(x^2) erfc(x): as written while erfc is a normal number, then by the asymptotic series.
template <class T>
DEVICE T op_erfcx(T x) {
  const T square = x * x;
  if (x < -27) return kInfinity;
  if (x < (sizeof(T) == 4 ? 9 : 26)) return op_exp(square) * (1 + op_fma(x, x, -square)) * op_erfc(x);
  const T ratio = T(0.5) / square;
  T sum = 1;
  for (int odd = 13; odd > 0; odd -= 2) sum = 1 - T(odd) * ratio * sum;
  return sum * T(0.56418958354775628695) / x;
}

// @helper bernoulli_series
// The sum of B(2k) z^k weight(k) for k from 1 to 8, where B are the Bernoulli numbers.
template <class T, class Weight>
DEVICE T bernoulli_series(T z, Weight weight) {
  const T numbers[] = {T(1.0 / 6),  T(-1.0 / 30),     T(1.0 / 42), T(-1.0 / 30),
                       T(5.0 / 66), T(-691.0 / 2730), T(7.0 / 6),  T(-3617.0 / 510)};
  T sum = 0, power = 1;
  UNROLL for (int k = 1; k <= 8; ++k) {
    power *= z;
    sum += numbers[k - 1] * weight(k) * power;
  }
  return sum;
}

// @helper op_digamma
// Reflected to x > 0, and stepped up to where Stirling's series holds.
template <class T>
OUTLINED T op_digamma(T x) {
  if (x == 0) return -1 / x;
  T sum = 0;
  if (x < 0) {
    const T fraction = x - op_round(x);
    if (fraction == 0) return kNaN;
    sum = -T(kPi) / op_tan(T(kPi) * fraction);
    x = 1 - x;
  }
  NO_UNROLL while (x < (sizeof(T) == 4 ? 4 : 10)) {
    sum -= 1 / x;
    x += 1;
  }
  const T inverse = 1 / x;
  return sum +
         (op_log(x) - inverse / 2 - bernoulli_series(inverse * inverse, [](int k) { return T(0.5 / k); }));
}

// @helper op_trigamma
template <class T>
OUTLINED T op_trigamma(T x) {
  const bool reflects = x < 0;
  const T pole = reflects ? T(kPi) / op_sin(T(kPi) * (x - op_round(x))) : 0;
  if (reflects) x = 1 - x;
  T sum = 0;
  NO_UNROLL while (x < (sizeof(T) == 4 ? 4 : 12)) {
    sum += 1 / (x * x);
    x += 1;
  }
  const T inverse = 1 / x;
  sum += inverse * (1 + (inverse / 2 + bernoulli_series(inverse * inverse, [](int) { return T(1); })));
  return reflects ? pole * pole - sum : sum;
}

// @helper op_zeta
// The sum of (q + k)^-s over k >= 0, for q > 0: term by term, and its tail by Euler and Maclaurin.
OUTLINED double positive_zeta(double s, double q) {
  double sum = 0, term = pow(q, -s);
  NO_UNROLL while (q < 12 + 2 * s && !is_negligible(term, sum)) {
    sum += term;
    q += 1;
    term = pow(q, -s);
  }
  if (q < 12 + 2 * s || s == kInfinity) return sum + term;
  double rising = q / (s - 1);  // becomes s (s + 1) ... (s + 2k - 2) / (2k)! / q^(2k - 1)
  const double corrections = bernoulli_series(1.0, [&](int k) {
    rising *= (s + (2 * k - 3)) / q * (s + (2 * k - 2)) / q / (2 * k * (2 * k - 1));
    return rising;
  });
  return sum + pow(q, 1 - s) / (s - 1) + (term == 0 ? 0 : term * (0.5 + corrections));
}

// Hurwitz's zeta function. The terms below 0 are a difference of two sums above it.
template <class T>
DEVICE T op_zeta(T s, T q) {
  if (s <= 1) return s == 1 ? kInfinity : kNaN;
  if (!(q <= 0)) return T(s == kInfinity && q == 1 ? 1 : positive_zeta(s, q));
  const double above = q - floor(double(q)), below = ceil(double(q)) - q;
  if (q == op_round(q)) return kInfinity;
  if (s != op_round(s)) return kNaN;
  const double mirrored = positive_zeta(s, below) - positive_zeta(s, 1.0 - q);
  return T(positive_zeta(s, above) + (s / 2 == op_round(s / 2) ? mirrored : -mirrored));
}

// @helper incomplete_gamma
// Two terms of Temme's expansion about the normal distribution, for a >= 10^4.
DEVICE double nearly_normal_gamma(double a, double x, bool upper) {
  const double mu = (x - a) / a, side = upper ? 1 : -1;
  const bool near = fabs(mu) < 0.02;  // where the closed forms cancel
  double series = 0;
  NO_UNROLL for (int k = 11; k >= 2; --k) series = 1.0 / k - mu * series;
  const double exponent = near ? mu * mu * series : mu - log1p(mu), eta = copysign(sqrt(2 * exponent), mu);
  const double first = near
                           ? -1.0 / 3 + eta * (1.0 / 12 + eta * (-2.0 / 135 + eta * (1.0 / 864 + eta / 2835)))
                           : 1 / mu - 1 / eta;
  const double second = near ? -1.0 / 540 + eta * (-1.0 / 288 + eta / 378)
                             : 1 / (eta * eta * eta) - (1.0 / 12 + (1 + 1 / mu) / mu) / mu;
  return erfc(side * eta * sqrt(a / 2)) / 2 +
         side * exp(-a * exponent) / sqrt(2 * kPi * a) * (first + second / a);
}

// For a < 1 and x < 1, where the upper part can be too small to be had from the lower.
DEVICE double upper_gamma_near_zero(double a, double x) {
  const double log_factorial =
      a < 1e-4 ? a * (-kEulerGamma + a * (kPi * kPi / 12 - a * 0.40068563438653142847)) : op_lgamma(1 + a);
  double power = 1, sum = 0;
  NO_UNROLL for (int k = 1; k <= 18; ++k) {
    power *= -x / k;
    sum += power / (a + k);
  }
  const double exponent = a * log(x) - log_factorial;
  return -expm1(exponent) - exp(exponent) * a * sum;
}

// The lower part over x^a exp(-x) / gamma(a + 1).
DEVICE double lower_gamma_series(double a, double x) {
  double term = 1, sum = 1;
  NO_UNROLL for (int k = 1; !is_negligible(term, sum); ++k) {
    term *= x / (a + k);
    sum += term;
  }
  return sum;
}

// The upper part over x^a exp(-x) / gamma(a): Legendre's continued fraction, summed as the differences of
// its convergents.
DEVICE double upper_gamma_fraction(double a, double x) {
  double ratio = 1 / (x - a + 1), term = ratio, sum = term;
  NO_UNROLL for (int k = 1; !is_negligible(term, sum); ++k) {
    const double carried = k * (k - a) * ratio;
    ratio = 1 / (x - a + 1 + 2 * k - carried);
    term *= carried * ratio;
    sum += term;
  }
  return sum;
}

// The fraction of gamma(a)'s integral that lies below x or, if `upper`, above it.
OUTLINED double incomplete_gamma(double a, double x, bool upper) {
  if (!(a >= 0 && x >= 0) || (a == x && (a == 0 || a == kInfinity))) return kNaN;
  if (a == 0 || x == kInfinity) return upper ? 0 : 1;
  if (x == 0 || a == kInfinity) return upper ? 1 : 0;
  if (a >= 1e4) return nearly_normal_gamma(a, x, upper);
  if (upper && a < 1 && x < 1) return upper_gamma_near_zero(a, x);
  const bool finds_upper = x >= 1 && x >= a;
  const double probability = exp(a * log(x) - x - op_lgamma(a + 1)) *
                             (finds_upper ? a * upper_gamma_fraction(a, x) : lower_gamma_series(a, x));
  return finds_upper == upper ? probability : 1 - probability;
}

// @helper op_igamma
template <class T>
DEVICE T op_igamma(T a, T x) {
  return T(incomplete_gamma(a, x, false));
}

// @helper op_igammac
template <class T>
DEVICE T op_igammac(T a, T x) {
  return T(incomplete_gamma(a, x, true));
}
