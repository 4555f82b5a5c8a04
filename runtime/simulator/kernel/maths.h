// The functions of libdevice that the helpers call, from the C library where it has them.
#define UNARY(name)                \
  extern "C" float name##f(float); \
  extern "C" double name(double);
#define BINARY(name)                      \
  extern "C" float name##f(float, float); \
  extern "C" double name(double, double);

// clang-format off
UNARY(fabs) UNARY(ceil) UNARY(floor) UNARY(trunc) UNARY(rint) UNARY(sqrt)
UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan)
UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh)
UNARY(erf) UNARY(erfc) UNARY(lgamma) UNARY(logb) UNARY(j0) UNARY(j1) UNARY(y0) UNARY(y1)
BINARY(fmin) BINARY(fmod) BINARY(pow) BINARY(atan2) BINARY(hypot) BINARY(copysign) BINARY(nextafter)
#undef UNARY
#undef BINARY
    // clang-format on

    extern "C" float fmaf(float, float, float);
extern "C" double fma(double, double, double);
extern "C" float ldexpf(float, int);
extern "C" double ldexp(double, int);
extern "C" float frexpf(float, int*);
extern "C" double frexp(double, int*);

DEVICE double rsqrt(double x) { return 1 / sqrt(x); }
DEVICE float rsqrtf(float x) { return rsqrt(x); }
DEVICE double erfinv(double x) { return fusewright_hooks->erfinv(x); }
DEVICE float erfinvf(float x) { return erfinv(x); }
DEVICE double erfcinv(double x) { return fusewright_hooks->erfcinv(x); }
DEVICE float erfcinvf(float x) { return erfcinv(x); }
