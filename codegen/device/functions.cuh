// The floating operations of ir/ops.h. Each is libdevice's precise function unless it says otherwise.

// @helper op_ceil
DEVICE float op_ceil(float x) { return ceilf(x); }
DEVICE double op_ceil(double x) { return ceil(x); }

// @helper op_floor
DEVICE float op_floor(float x) { return floorf(x); }
DEVICE double op_floor(double x) { return floor(x); }

// @helper op_trunc
DEVICE float op_trunc(float x) { return truncf(x); }
DEVICE double op_trunc(double x) { return trunc(x); }

// @helper op_round
DEVICE float op_round(float x) { return rintf(x); }
DEVICE double op_round(double x) { return rint(x); }

// @helper op_sqrt
DEVICE float op_sqrt(float x) { return sqrtf(x); }
DEVICE double op_sqrt(double x) { return sqrt(x); }

// @helper op_rsqrt
DEVICE float op_rsqrt(float x) { return rsqrtf(x); }
DEVICE double op_rsqrt(double x) { return rsqrt(x); }

// @helper op_exp
DEVICE float op_exp(float x) { return expf(x); }
DEVICE double op_exp(double x) { return exp(x); }

// @helper op_exp2
DEVICE float op_exp2(float x) { return exp2f(x); }
DEVICE double op_exp2(double x) { return exp2(x); }

// @helper op_expm1
DEVICE float op_expm1(float x) { return expm1f(x); }
DEVICE double op_expm1(double x) { return expm1(x); }

// @helper op_log
DEVICE float op_log(float x) { return logf(x); }
DEVICE double op_log(double x) { return log(x); }

// @helper op_log2
DEVICE float op_log2(float x) { return log2f(x); }
DEVICE double op_log2(double x) { return log2(x); }

// @helper op_log10
DEVICE float op_log10(float x) { return log10f(x); }
DEVICE double op_log10(double x) { return log10(x); }

// @helper op_log1p
DEVICE float op_log1p(float x) { return log1pf(x); }
DEVICE double op_log1p(double x) { return log1p(x); }

// @helper op_sin
DEVICE float op_sin(float x) { return sinf(x); }
DEVICE double op_sin(double x) { return sin(x); }

// @helper op_cos
DEVICE float op_cos(float x) { return cosf(x); }
DEVICE double op_cos(double x) { return cos(x); }

// @helper op_tan
DEVICE float op_tan(float x) { return tanf(x); }
DEVICE double op_tan(double x) { return tan(x); }

// @helper op_asin
DEVICE float op_asin(float x) { return asinf(x); }
DEVICE double op_asin(double x) { return asin(x); }

// @helper op_acos
DEVICE float op_acos(float x) { return acosf(x); }
DEVICE double op_acos(double x) { return acos(x); }

// @helper op_atan
DEVICE float op_atan(float x) { return atanf(x); }
DEVICE double op_atan(double x) { return atan(x); }

// @helper op_sinh
DEVICE float op_sinh(float x) { return sinhf(x); }
DEVICE double op_sinh(double x) { return sinh(x); }

// @helper op_cosh
DEVICE float op_cosh(float x) { return coshf(x); }
DEVICE double op_cosh(double x) { return cosh(x); }

// @helper op_tanh
DEVICE float op_tanh(float x) { return tanhf(x); }
DEVICE double op_tanh(double x) { return tanh(x); }

// @helper op_asinh
DEVICE float op_asinh(float x) { return asinhf(x); }
DEVICE double op_asinh(double x) { return asinh(x); }

// @helper op_acosh
DEVICE float op_acosh(float x) { return acoshf(x); }
DEVICE double op_acosh(double x) { return acosh(x); }

// @helper op_atanh
DEVICE float op_atanh(float x) { return atanhf(x); }
DEVICE double op_atanh(double x) { return atanh(x); }

// @helper op_erf
DEVICE float op_erf(float x) { return erff(x); }
DEVICE double op_erf(double x) { return erf(x); }

// @helper op_erfc
DEVICE float op_erfc(float x) { return erfcf(x); }
DEVICE double op_erfc(double x) { return erfc(x); }

// @helper op_erfinv
DEVICE float op_erfinv(float x) { return erfinvf(x); }
DEVICE double op_erfinv(double x) { return erfinv(x); }

// @helper op_erfcinv
DEVICE float op_erfcinv(float x) { return erfcinvf(x); }
DEVICE double op_erfcinv(double x) { return erfcinv(x); }

// @helper op_lgamma
DEVICE float op_lgamma(float x) { return lgammaf(x); }
DEVICE double op_lgamma(double x) { return lgamma(x); }

// @helper op_logb
DEVICE float op_logb(float x) { return logbf(x); }
DEVICE double op_logb(double x) { return logb(x); }

// @helper op_bessel_j0
DEVICE float op_bessel_j0(float x) { return j0f(x); }
DEVICE double op_bessel_j0(double x) { return j0(x); }

// @helper op_bessel_j1
DEVICE float op_bessel_j1(float x) { return j1f(x); }
DEVICE double op_bessel_j1(double x) { return j1(x); }

// @helper op_bessel_y0
DEVICE float op_bessel_y0(float x) { return y0f(x); }
DEVICE double op_bessel_y0(double x) { return y0(x); }

// @helper op_bessel_y1
DEVICE float op_bessel_y1(float x) { return y1f(x); }
DEVICE double op_bessel_y1(double x) { return y1(x); }

// @helper op_atan2
DEVICE float op_atan2(float a, float b) { return atan2f(a, b); }
DEVICE double op_atan2(double a, double b) { return atan2(a, b); }

// @helper op_hypot
DEVICE float op_hypot(float a, float b) { return hypotf(a, b); }
DEVICE double op_hypot(double a, double b) { return hypot(a, b); }

// @helper op_copysign
DEVICE float op_copysign(float a, float b) { return copysignf(a, b); }
DEVICE double op_copysign(double a, double b) { return copysign(a, b); }

// @helper op_nextafter
DEVICE float op_nextafter(float a, float b) { return nextafterf(a, b); }
DEVICE double op_nextafter(double a, double b) { return nextafter(a, b); }

// @helper op_ldexp
DEVICE float op_ldexp(float x, float n) { return ldexpf(x, n < -4096 ? -4096 : n < 4096 ? int(n) : 4096); }
DEVICE double op_ldexp(double x, double n) { return ldexp(x, n < -4096 ? -4096 : n < 4096 ? int(n) : 4096); }

// @helper op_fma
DEVICE float op_fma(float a, float b, float c) { return fmaf(a, b, c); }
DEVICE double op_fma(double a, double b, double c) { return fma(a, b, c); }

// @helper op_reciprocal
DEVICE float op_reciprocal(float x) { return 1 / x; }
DEVICE double op_reciprocal(double x) { return 1 / x; }

// @helper scaled_reciprocal
// The correctly rounded 1 / x with no branch, for x in [2^-23, 4), and for +0, infinity and NaN. At 0 and at
// infinity the error is NaN, which fminf drops.
DEVICE float scaled_reciprocal(float x) {
#ifdef __CUDA_ARCH__
  float estimate;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(estimate) : "f"(x));
  return fmaf(estimate, fminf(fmaf(-x, estimate, 1), 1), estimate);
#else
  return 1 / x;
#endif
}

// @helper op_sigmoid
DEVICE float op_sigmoid(float x) {
#ifdef __CUDA_ARCH__
  // The steps of a correctly rounded reciprocal, without its branch: a quarter of the sum is never too large
  // for them. An infinite sum makes the error NaN, which fmaxf drops.
  const float quarter = fmaf(expf(-x), 0.25f, 0.25f);
  float estimate;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(estimate) : "f"(quarter));
  return fmaf(estimate, fmaxf(fmaf(-quarter, estimate, 1), -1), estimate) * 0.25f;
#else
  return 1 / (1 + expf(-x));
#endif
}
DEVICE double op_sigmoid(double x) { return 1 / (1 + exp(-x)); }

// @helper op_logaddexp
template <class T>
DEVICE T op_logaddexp(T a, T b) {
  const T gap = a == b ? T(0) : a < b ? a - b : b - a;  // equal infinities have no difference
  return (a < b ? b : a) + op_log1p(op_exp(gap));
}

// @helper exp_of_nonpositive
// For the terms of a sum whose largest is 1: the absolute error is below 2^-21, and tiny results are 0.
DEVICE float exp_of_nonpositive(float x) {
  float power = x * 1.44269504f;
#ifdef __CUDA_ARCH__
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(power));
  return power;
#else
  return power < -126 ? 0 : exp2f(power);
#endif
}
DEVICE double exp_of_nonpositive(double x) { return exp(x); }

// @helper OUTLINED
// For long functions, which would take seconds to compile if inlined for each of a thread's elements.
#ifdef __CUDACC__
#define OUTLINED static __device__ __noinline__
#else
#define OUTLINED static
#endif
