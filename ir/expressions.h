// The CPU expressions of the rows of ir/ops.h that binding can constant-fold, each under its row's name. The
// evaluator shares them, and adds the rest. The caller rounds or wraps the result.
#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ir/dtype.h"

namespace fusewright {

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

struct FoldableRealExpressions : OrderedExpressions<double> {
  static double neg(double x) { return -x; }
  static double abs(double x) { return std::abs(x); }
  static double ceil(double x) { return std::ceil(x); }
  static double floor(double x) { return std::floor(x); }
  static double trunc(double x) { return std::trunc(x); }
  static double round(double x) { return std::nearbyint(x); }
  static double reciprocal(double x) { return 1 / x; }
  static double sqrt(double x) { return std::sqrt(x); }
  static double rsqrt(double x) { return 1 / std::sqrt(x); }
  static double log2(double x) { return std::log2(x); }
  static bool signbit(double x) { return std::signbit(x); }
  static double add(double a, double b) { return a + b; }
  static double sub(double a, double b) { return a - b; }
  static double mul(double a, double b) { return a * b; }
  static double div(double a, double b) { return a / b; }
  // As in Python: floor(a / b) is one too high where the quotient rounds up to a whole number.
  static double floor_div(double a, double b) {
    if (b == 0) return a / b;
    const double rest = std::fmod(a, b);
    const double quotient = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0) ? 1 : 0);
    if (quotient == 0) return std::copysign(0.0, a / b);
    const double whole = std::floor(quotient);
    return quotient - whole > 0.5 ? whole + 1 : whole;
  }
  static double fmod(double a, double b) { return std::fmod(a, b); }
  static double remainder(double a, double b) {
    const double rest = std::fmod(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
  }
  static double pow(double a, double b) { return std::pow(a, b); }
  static double min(double a, double b) {
    return std::isnan(a) || a < b || (a == b && std::signbit(a)) ? a : b;
  }
  static double max(double a, double b) {
    return std::isnan(a) || a > b || (a == b && std::signbit(b)) ? a : b;
  }
};

// Unsigned arithmetic wraps where signed arithmetic would be undefined.
struct IntegerExpressions : OrderedExpressions<int64_t> {
  DType type = DType::Int64;

  static uint64_t bits(int64_t x) { return static_cast<uint64_t>(x); }
  unsigned width() const { return 8 * size_of(type); }

  static int64_t neg(int64_t x) { return sub(0, x); }
  static int64_t abs(int64_t x) { return x < 0 ? neg(x) : x; }
  static bool signbit(int64_t x) { return x < 0; }
  int64_t bit_not(int64_t x) const { return type == DType::Bool ? 1 - x : ~x; }
  static int64_t add(int64_t a, int64_t b) { return static_cast<int64_t>(bits(a) + bits(b)); }
  static int64_t sub(int64_t a, int64_t b) { return static_cast<int64_t>(bits(a) - bits(b)); }
  static int64_t mul(int64_t a, int64_t b) { return static_cast<int64_t>(bits(a) * bits(b)); }
  static int64_t div(int64_t a, int64_t b) { return b == 0 || b == -1 ? mul(a, b) : a / b; }
  static int64_t floor_div(int64_t a, int64_t b) {
    return div(a, b) - (remainder(a, b) == fmod(a, b) ? 0 : 1);
  }
  static int64_t fmod(int64_t a, int64_t b) { return b == 0 || b == -1 ? 0 : a % b; }
  static int64_t remainder(int64_t a, int64_t b) {
    const int64_t rest = fmod(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
  }
  static int64_t pow(int64_t base, int64_t exponent) {
    if (exponent < 0 && abs(base) != 1) return 0;
    int64_t power = 1;
    for (uint64_t left = bits(exponent); left != 0; left /= 2) {
      if (left % 2 == 1) power = mul(power, base);
      base = mul(base, base);
    }
    return power;
  }
  static int64_t min(int64_t a, int64_t b) { return std::min(a, b); }
  static int64_t max(int64_t a, int64_t b) { return std::max(a, b); }
  static int64_t bit_and(int64_t a, int64_t b) { return a & b; }
  static int64_t bit_or(int64_t a, int64_t b) { return a | b; }
  static int64_t bit_xor(int64_t a, int64_t b) { return a ^ b; }
  int64_t shift_left(int64_t x, int64_t count) const { return bits(count) < width() ? x << count : 0; }
  static int64_t shift_right(int64_t x, int64_t count) { return x >> std::min<uint64_t>(bits(count), 63); }
  int64_t shift_right_logical(int64_t x, int64_t count) const {
    if (bits(count) >= width()) return 0;
    return static_cast<int64_t>((bits(x) & (UINT64_MAX >> (64 - width()))) >> count);
  }
  static int64_t gcd(int64_t a, int64_t b) {
    return static_cast<int64_t>(std::gcd(bits(abs(a)), bits(abs(b))));
  }
  static int64_t where(int64_t condition, int64_t a, int64_t b) { return condition != 0 ? a : b; }
};

}  // namespace fusewright
