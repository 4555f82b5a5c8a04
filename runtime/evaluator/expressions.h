// The CPU expressions that ir/expressions.h lacks, in the same form.
#pragma once

#include <cmath>

#include "ir/expressions.h"
#include "runtime/evaluator/evaluator.h"

namespace fusewright::evaluator {

// The C library's functions, one element at a time: Eigen's vectorised ones are wrong for infinities and
// subnormals, and its `max` drops NaN.
struct RealExpressions : FoldableRealExpressions {
  DType type = DType::Float64;
  Precision precision = Precision::Declared;

  static double exp(double x) { return std::exp(x); }
  static double exp2(double x) { return std::exp2(x); }
  static double expm1(double x) { return std::expm1(x); }
  static double log(double x) { return std::log(x); }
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
  static double atan2(double a, double b) { return std::atan2(a, b); }
  static double hypot(double a, double b) { return std::hypot(a, b); }
  static double copysign(double a, double b) { return std::copysign(a, b); }
  double nextafter(double a, double b) const;
  static double logaddexp(double a, double b);
  static double ldexp(double x, double n) {
    return std::ldexp(x, static_cast<int>(std::fmax(std::fmin(n, 4096), -4096)));
  }
  double fma(double a, double b, double c) const;
};

}  // namespace fusewright::evaluator
