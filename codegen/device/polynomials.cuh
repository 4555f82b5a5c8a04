// The orthogonal polynomials. A degree is truncated to an int64, and gives 0 if it is negative or is none.
// The evaluator compiles this text too (runtime/evaluator/special.h).

// @helper by_recurrence
// Starts from P(0) = 1 and P(1) = first. `next` gives P(k + 1) from k, P(k) and P(k - 1).
template <class Next>
DEVICE double by_recurrence(double degree, double first, Next next) {
  if (!(degree > -1 && degree < 0x1p63)) return 0;
  if (degree < 1) return 1;
  double before = 1, value = first;
  NO_UNROLL for (long long k = 1; k < (long long)degree && value == value; ++k) {
    const double after = next(double(k), value, before);
    before = value;
    value = after;
  }
  return value;
}

// @helper op_legendre
template <class T>
OUTLINED T op_legendre(T x, T degree) {
  if (op_abs(x) == 1 && degree >= 2 && degree < 0x1p63) degree = T((long long)degree % 2);  // a power of x
  return T(by_recurrence(degree, x, [x](double k, double value, double before) {
    return ((2 * k + 1) * x * value - k * before) / (k + 1);
  }));
}

// @helper op_laguerre
template <class T>
OUTLINED T op_laguerre(T x, T degree) {
  if (x == 0 && degree >= 1 && degree < 0x1p63) return 1;
  return T(by_recurrence(degree, 1.0 - x, [x](double k, double value, double before) {
    return ((2 * k + 1 - x) * value - k * before) / (k + 1);
  }));
}

// @helper op_chebyshev
// The four kinds differ only in `first`, their polynomial of degree 1: x, 2x, 2x - 1 or 2x + 1.
template <class T>
OUTLINED T op_chebyshev(T x, T degree, T first) {
  const double n = trunc(double(degree));
  if (n > 64 && n < 0x1p63 && op_abs(x) <= 1) {
    const double angle = acos(double(op_abs(x))), excess = (x < 0 ? -1 : 1) * (double(first) - x);
    const double value = cos(n * angle) + excess * (angle == 0 ? n : sin(n * angle) / sin(angle));
    return T(x < 0 && n / 2 != trunc(n / 2) ? -value : value);
  }
  return T(by_recurrence(degree, first,
                         [x](double, double value, double before) { return 2.0 * x * value - before; }));
}

// @helper op_hermite
// A scale of 1 gives the probabilists' polynomials, and 2 the physicists'.
template <class T>
OUTLINED T op_hermite(T x, T degree, T scale) {
  return T(by_recurrence(degree, double(scale) * x, [x, scale](double k, double value, double before) {
    return scale * (x * value - k * before);
  }));
}
