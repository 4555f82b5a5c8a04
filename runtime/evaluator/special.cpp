// The special functions that the C library lacks are the kernels' own text, compiled for float64.
#include <limits>

#include "runtime/evaluator/expressions.h"

namespace fusewright::evaluator {
namespace {

// What that text takes from the other device helpers.
#define DEVICE inline
#define OUTLINED inline
#define UNROLL
#define NO_UNROLL
constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();
constexpr auto op_abs = RealExpressions::abs;
constexpr auto op_erfc = RealExpressions::erfc;
constexpr auto op_exp = RealExpressions::exp;
constexpr auto op_lgamma = RealExpressions::lgamma;
constexpr auto op_log = RealExpressions::log;
constexpr auto op_round = RealExpressions::round;
constexpr auto op_sin = RealExpressions::sin;
constexpr auto op_sqrt = RealExpressions::sqrt;
constexpr auto op_tan = RealExpressions::tan;
double op_fma(double a, double b, double c) { return std::fma(a, b, c); }

#include "codegen/device/bessel.cuh"
#include "codegen/device/gamma.cuh"
#include "codegen/device/polynomials.cuh"

}  // namespace

double RealExpressions::bessel_j0(double x) { return ::j0(x); }
double RealExpressions::bessel_j1(double x) { return ::j1(x); }
double RealExpressions::bessel_y0(double x) { return ::y0(x); }
double RealExpressions::bessel_y1(double x) { return ::y1(x); }
double RealExpressions::bessel_i0e(double x) { return op_bessel_i0e(x); }
double RealExpressions::bessel_i1e(double x) { return op_bessel_i1e(x); }
double RealExpressions::bessel_k0e(double x) { return op_bessel_k0e(x); }
double RealExpressions::bessel_k1e(double x) { return op_bessel_k1e(x); }
double RealExpressions::airy_ai(double x) { return op_airy_ai(x); }
double RealExpressions::erfcx(double x) { return op_erfcx(x); }
double RealExpressions::digamma(double x) { return op_digamma(x); }
double RealExpressions::trigamma(double x) { return op_trigamma(x); }
double RealExpressions::zeta(double s, double q) { return op_zeta(s, q); }
double RealExpressions::igamma(double a, double x) { return op_igamma(a, x); }
double RealExpressions::igammac(double a, double x) { return op_igammac(a, x); }
double RealExpressions::legendre(double x, double degree) { return op_legendre(x, degree); }
double RealExpressions::laguerre(double x, double degree) { return op_laguerre(x, degree); }
double RealExpressions::chebyshev(double x, double degree, double first) {
  return op_chebyshev(x, degree, first);
}
double RealExpressions::hermite(double x, double degree, double scale) {
  return op_hermite(x, degree, scale);
}

}  // namespace fusewright::evaluator
