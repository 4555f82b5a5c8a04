// The modified Bessel functions, scaled so that they neither overflow nor vanish, and Airy's Ai.
// The evaluator compiles this text too (runtime/evaluator/special.h).

// @helper kPi
constexpr double kPi = 3.14159265358979323846;

// @helper kEulerGamma
constexpr double kEulerGamma = 0.57721566490153286061;

// @helper is_negligible
// True for NaN too, so that a loop which waits for it ends.
template <class T>
DEVICE bool is_negligible(T term, T sum) {
  return !(op_abs(term) > op_abs(sum) * T(sizeof(T) == 4 ? 0x1p-25 : 0x1p-54));
}

// @helper scaled_bessel_i
// exp(-x) I(x) of order 0 or 1, for x >= 0. The asymptotic series' least term is about exp(-2x).
template <class T>
OUTLINED T scaled_bessel_i(int order, T x) {
  const bool near = x < (sizeof(T) == 4 ? 10 : 20);
  T term = 1, sum = 1;
  NO_UNROLL for (int k = 1; !is_negligible(term, sum); ++k) {
    const int odd = 2 * k - 1;
    term *= near ? x * x / T(4 * k * (k + order)) : T(odd * odd - 4 * order) / (T(8 * k) * x);
    sum += term;
  }
  return near ? sum * (order == 0 ? 1 : x / 2) * op_exp(-x) : sum / (op_sqrt(T(2 * kPi)) * op_sqrt(x));
}

// @helper op_bessel_i0e
template <class T>
DEVICE T op_bessel_i0e(T x) {
  return scaled_bessel_i(0, op_abs(x));
}

// @helper op_bessel_i1e
template <class T>
DEVICE T op_bessel_i1e(T x) {
  const T magnitude = scaled_bessel_i(1, op_abs(x));
  return x < 0 ? -magnitude : magnitude;
}

// @helper far_bessel_k
// exp(x) K(x) for x >= 2, from the integral of exp(x - x cosh t) cosh(order t). With u^2 = x cosh t - x
// the integrand is a Gaussian times a smooth factor, for which the trapezoid rule is exact to rounding.
OUTLINED double far_bessel_k(double order, double x) {
  constexpr double kStep = 0.3;
  double sum = 0;
  NO_UNROLL for (int k = 21; k >= 0; --k) {
    const double square = k * kStep * k * kStep, cosh_t = 1 + square / x;
    const double factor = order == 0   ? 1
                          : order == 1 ? cosh_t
                                       : cosh(2 * order * asinh(sqrt(square / x / 2)));
    sum += (k == 0 ? 1 : 2) * exp(-square) * factor / sqrt(1 + cosh_t);
  }
  return sum * kStep / sqrt(x);
}

// @helper scaled_bessel_k
// exp(x) K(x) of order 0 or 1. Near 0, K0 is a series in x^2 / 4 and log x, and K1 is minus its derivative.
OUTLINED double scaled_bessel_k(int order, double x) {
  if (!(x > 0)) return x == 0 ? kInfinity : kNaN;
  if (x >= 2) return far_bessel_k(order, x);
  double power = 1, weight = log(2.0) - log(x) - kEulerGamma, sum = order == 0 ? weight : 1;
  NO_UNROLL for (int k = 1; k <= 14; ++k) {
    power *= x * x / (4 * k * k);
    weight += 1.0 / k;
    sum += power * (order == 0 ? weight : 1 - 2 * k * weight);
  }
  return exp(x) * (order == 0 ? sum : sum / x);
}

// @helper op_bessel_k0e
template <class T>
DEVICE T op_bessel_k0e(T x) {
  return T(scaled_bessel_k(0, x));
}

// @helper op_bessel_k1e
template <class T>
DEVICE T op_bessel_k1e(T x) {
  return T(scaled_bessel_k(1, x));
}

// @helper op_airy_ai
// The power series that solves y'' = x y, from Ai(0) and Ai'(0).
DEVICE double near_airy_ai(double x) {
  double even = 0.35502805388781723926, odd = -0.25881940379280679841 * x, sum = even + odd;
  NO_UNROLL for (int k = 3; !is_negligible(fabs(even) + fabs(odd), 0.01); k += 3) {
    even *= x * x * x / (k * (k - 1));
    odd *= x * x * x / (k * (k + 1));
    sum += even + odd;
  }
  return sum;
}

// The asymptotic series for x <= -7. Each term is a quarter turn behind the one before.
DEVICE double oscillating_airy_ai(double x, double phase) {
  double term = 1, sum = 0, along = cos(phase - kPi / 4), across = sin(phase - kPi / 4);
  NO_UNROLL for (int k = 1; k <= 24; ++k) {
    sum += term * along;
    term *= (6 * k - 5) * (6 * k - 1) / (72 * k * phase);
    const double turned = -along;
    along = across;
    across = turned;
  }
  return sum / sqrt(kPi * sqrt(-x));
}

OUTLINED double wide_airy_ai(double x) {
  if (!(fabs(x) < kInfinity)) return kNaN;
  const double phase = fabs(x) * sqrt(fabs(x)) * 2 / 3;
  if (x <= -7) return oscillating_airy_ai(x, phase);
  return x < 2.1 ? near_airy_ai(x) : sqrt(x / 3) / kPi * exp(-phase) * far_bessel_k(1.0 / 3, phase);
}

template <class T>
DEVICE T op_airy_ai(T x) {
  return T(wide_airy_ai(x));
}
