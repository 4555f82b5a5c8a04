// The CPU expression of each row of ir/ops.h, under the row's name. The caller rounds or wraps the result.
#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>

#include "runtime/evaluator/host_tensor.h"

namespace fusewright::evaluator {

template <class Number>
struct OrderedExpressions {
  static Number copy(Number x) { return x; }
  static bool eq(Number a, Number b) { return a == b; }
  static bool ne(Number a, Number b) { return a != b; }
  static bool lt(Number a, Number b) { return a < b; }
  static bool le(Number a, Number b) { return a <= b; }
  static bool gt(Number a, Number b) { return a > b; }
  static bool ge(Number a, Number b) { return a >= b; }
};

// The C library's functions, one element at a time: Eigen's vectorised ones are wrong for infinities and
// subnormals, and its `max` drops NaN.
struct RealExpressions : OrderedExpressions<double> {
  DType type = DType::Float64;
  Precision precision = Precision::Declared;

  static double neg(double x) { return -x; }
  static double abs(double x) { return std::abs(x); }
  static double ceil(double x) { return std::ceil(x); }
  static double floor(double x) { return std::floor(x); }
  static double trunc(double x) { return std::trunc(x); }
  static double round(double x) { return std::nearbyint(x); }
  static double reciprocal(double x) { return 1 / x; }
  static double sqrt(double x) { return std::sqrt(x); }
  static double rsqrt(double x) { return 1 / std::sqrt(x); }
  static double exp(double x) { return std::exp(x); }
  static double exp2(double x) { return std::exp2(x); }
  static double expm1(double x) { return std::expm1(x); }
  static double log(double x) { return std::log(x); }
  static double log2(double x) { return std::log2(x); }
  static double log10(double x) { return std::log10(x); }
  static double log1p(double x) { return std::log1p(x); }
  static double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
  static double sin(double x) { return std::sin(x); }
  static double cos(double x) { return std::cos(x); }
  static double tan(double x) { return std::tan(x); }
  static double asin(double x) { return std::asin(x); }
  static double acos(double x) { return std::acos(x); }
  static double atan(double x) { return std::atan(x); }
  static double sinh(double x) { return std::sinh(x); }
  static double cosh(double x) { return std::cosh(x); }
  static double tanh(double x) { return std::tanh(x); }
  static double asinh(double x) { return std::asinh(x); }
  static double acosh(double x) { return std::acosh(x); }
  static double atanh(double x) { return std::atanh(x); }
  static double erf(double x) { return std::erf(x); }
  static double erfc(double x) { return std::erfc(x); }
  static double erfinv(double x);
  static double erfcinv(double x);
  static double lgamma(double x);
  static double logb(double x) { return std::logb(x); }
  static bool signbit(double x) { return std::signbit(x); }
  static double add(double a, double b) { return a + b; }
  static double sub(double a, double b) { return a - b; }
  static double mul(double a, double b) { return a * b; }
  static double div(double a, double b) { return a / b; }
  static double floor_div(double a, double b);
  static double fmod(double a, double b) { return std::fmod(a, b); }
  static double remainder(double a, double b);
  static double pow(double a, double b) { return std::pow(a, b); }
  static double min(double a, double b) {
    return std::isnan(a) || a < b || (a == b && std::signbit(a)) ? a : b;
  }
  static double max(double a, double b) {
    return std::isnan(a) || a > b || (a == b && std::signbit(b)) ? a : b;
  }
  static double atan2(double a, double b) { return std::atan2(a, b); }
  static double hypot(double a, double b) { return std::hypot(a, b); }
  static double copysign(double a, double b) { return std::copysign(a, b); }
  double nextafter(double a, double b) const;
  static double logaddexp(double a, double b);
  static double ldexp(double x, double n) {
    return std::ldexp(x, static_cast<int>(std::fmax(std::fmin(n, 4096), -4096)));
  }
  double fma(double a, double b, double c) const;

  // In special.cpp.
  static double bessel_j0(double x);
  static double bessel_j1(double x);
  static double bessel_y0(double x);
  static double bessel_y1(double x);
  static double bessel_i0e(double x);
  static double bessel_i1e(double x);
  static double bessel_k0e(double x);
  static double bessel_k1e(double x);
  static double airy_ai(double x);
  static double erfcx(double x);
  static double digamma(double x);
  static double trigamma(double x);
  static double zeta(double s, double q);
  static double igamma(double a, double x);
  static double igammac(double a, double x);
  static double legendre(double x, double degree);
  static double laguerre(double x, double degree);
  static double chebyshev(double x, double degree, double first);
  static double hermite(double x, double degree, double scale);
};

// Unsigned arithmetic wraps where signed arithmetic would be undefined.
struct IntegerExpressions : OrderedExpressions<Element> {
  DType type = DType::Int64;

  static uint64_t bits(Element x) { return static_cast<uint64_t>(x); }
  unsigned width() const { return 8 * size_of(type); }

  static Element neg(Element x) { return sub(0, x); }
  static Element abs(Element x) { return x < 0 ? neg(x) : x; }
  static bool signbit(Element x) { return x < 0; }
  Element bit_not(Element x) const { return type == DType::Bool ? 1 - x : ~x; }
  static Element add(Element a, Element b) { return static_cast<Element>(bits(a) + bits(b)); }
  static Element sub(Element a, Element b) { return static_cast<Element>(bits(a) - bits(b)); }
  static Element mul(Element a, Element b) { return static_cast<Element>(bits(a) * bits(b)); }
  static Element div(Element a, Element b) { return b == 0 || b == -1 ? mul(a, b) : a / b; }
  static Element floor_div(Element a, Element b) {
    return div(a, b) - (remainder(a, b) == fmod(a, b) ? 0 : 1);
  }
  static Element fmod(Element a, Element b) { return b == 0 || b == -1 ? 0 : a % b; }
  static Element remainder(Element a, Element b);
  static Element pow(Element base, Element exponent);
  static Element min(Element a, Element b) { return std::min(a, b); }
  static Element max(Element a, Element b) { return std::max(a, b); }
  static Element bit_and(Element a, Element b) { return a & b; }
  static Element bit_or(Element a, Element b) { return a | b; }
  static Element bit_xor(Element a, Element b) { return a ^ b; }
  Element shift_left(Element x, Element count) const { return bits(count) < width() ? x << count : 0; }
  static Element shift_right(Element x, Element count) { return x >> std::min<uint64_t>(bits(count), 63); }
  Element shift_right_logical(Element x, Element count) const;
  static Element gcd(Element a, Element b) {
    return static_cast<Element>(std::gcd(bits(abs(a)), bits(abs(b))));
  }
  static Element where(Element condition, Element a, Element b) { return condition != 0 ? a : b; }
};

}  // namespace fusewright::evaluator
