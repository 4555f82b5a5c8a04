// The special functions that the C library lacks are the kernels' own text, compiled for float64.
#pragma once

#include <limits>

#include "runtime/evaluator/expressions.h"

namespace fusewright::evaluator {
namespace device {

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
inline double op_fma(double a, double b, double c) { return std::fma(a, b, c); }

#include "codegen/device/bessel.cuh"
#include "codegen/device/gamma.cuh"
#include "codegen/device/polynomials.cuh"

}  // namespace device

struct SpecialExpressions : RealExpressions {
  static double bessel_j0(double x) { return ::j0(x); }
  static double bessel_j1(double x) { return ::j1(x); }
  static double bessel_y0(double x) { return ::y0(x); }
  static double bessel_y1(double x) { return ::y1(x); }
  static constexpr auto bessel_i0e = device::op_bessel_i0e<double>;
  static constexpr auto bessel_i1e = device::op_bessel_i1e<double>;
  static constexpr auto bessel_k0e = device::op_bessel_k0e<double>;
  static constexpr auto bessel_k1e = device::op_bessel_k1e<double>;
  static constexpr auto airy_ai = device::op_airy_ai<double>;
  static constexpr auto erfcx = device::op_erfcx<double>;
  static constexpr auto digamma = device::op_digamma<double>;
  static constexpr auto trigamma = device::op_trigamma<double>;
  static constexpr auto zeta = device::op_zeta<double>;
  static constexpr auto igamma = device::op_igamma<double>;
  static constexpr auto igammac = device::op_igammac<double>;
  static constexpr auto legendre = device::op_legendre<double>;
  static constexpr auto laguerre = device::op_laguerre<double>;
  static constexpr auto chebyshev = device::op_chebyshev<double>;
  static constexpr auto hermite = device::op_hermite<double>;
};

}  // namespace fusewright::evaluator
