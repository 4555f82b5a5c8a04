// The host's arithmetic for each foldable operation, on integers and on floats.
#include "ir/definition/constant_folding.h"

#include <cmath>
#include <numeric>
#include <optional>

namespace fusewright {
namespace {

template <class Number>
std::optional<bool> compare(Op op, Number a, Number b) {
  switch (op) {
    case Op::Eq: return a == b;
    case Op::Ne: return a != b;
    case Op::Lt: return a < b;
    case Op::Le: return a <= b;
    case Op::Gt: return a > b;
    case Op::Ge: return a >= b;
    default: return std::nullopt;
  }
}

uint64_t integer_power(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  uint64_t result = 1;
  auto square = static_cast<uint64_t>(base);
  for (auto bits = static_cast<uint64_t>(exponent); bits != 0; bits >>= 1U, square *= square) {
    if ((bits & 1U) != 0) result *= square;
  }
  return result;
}

uint64_t integer_division(Op op, int64_t a, int64_t b) {
  const bool is_quotient = op == Op::Div || op == Op::FloorDiv;
  if (b == 0) return 0;
  if (b == -1) return is_quotient ? 0 - static_cast<uint64_t>(a) : 0;
  const bool steps_down = (op == Op::FloorDiv || op == Op::Remainder) && a % b != 0 && (a < 0) != (b < 0);
  if (is_quotient) return steps_down ? a / b - 1 : a / b;
  return steps_down ? a % b + b : a % b;
}

// Computes in unsigned integers, so that overflow wraps.
std::optional<uint64_t> fold_integers(Op op, int64_t a, int64_t b) {
  const auto x = static_cast<uint64_t>(a);
  const auto y = static_cast<uint64_t>(b);
  switch (op) {
    case Op::Copy: return x;
    case Op::Neg: return 0 - x;
    case Op::Abs: return a < 0 ? 0 - x : x;
    case Op::Add: return x + y;
    case Op::Sub: return x - y;
    case Op::Mul: return x * y;
    case Op::Div:
    case Op::FloorDiv:
    case Op::Fmod:
    case Op::Remainder: return integer_division(op, a, b);
    case Op::Pow: return integer_power(a, b);
    case Op::Min: return a < b ? x : y;
    case Op::Max: return a > b ? x : y;
    case Op::Gcd: return std::gcd(a < 0 ? 0 - x : x, b < 0 ? 0 - y : y);
    case Op::BitNot: return ~x;
    case Op::BitAnd: return x & y;
    case Op::BitOr: return x | y;
    case Op::BitXor: return x ^ y;
    case Op::ShiftLeft: return y < 64 ? x << y : 0;
    case Op::ShiftRightLogical: return y < 64 ? x >> y : 0;
    case Op::ShiftRight: return a < 0 ? ~(y < 64 ? ~x >> y : 0) : (y < 64 ? x >> y : 0);
    default: return std::nullopt;
  }
}

double real_remainder(double a, double b) {
  const double rest = std::fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

double real_floor_division(double a, double b) {
  if (b == 0) return a / b;
  const double rest = std::fmod(a, b);
  const double quotient = std::nearbyint((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0) ? 1 : 0);
  return quotient == 0 ? std::copysign(0.0, a / b) : quotient;
}

double real_maximum(double a, double b) {
  if (std::isnan(a) || std::isnan(b)) return a + b;
  return a > b || (a == b && std::signbit(b)) ? a : b;
}

std::optional<double> fold_reals(Op op, double a, double b) {
  switch (op) {
    case Op::Copy: return a;
    case Op::Neg: return -a;
    case Op::Abs: return std::fabs(a);
    case Op::Ceil: return std::ceil(a);
    case Op::Floor: return std::floor(a);
    case Op::Trunc: return std::trunc(a);
    case Op::Round: return std::nearbyint(a);
    case Op::Reciprocal: return 1 / a;
    case Op::Sqrt: return std::sqrt(a);
    case Op::Rsqrt: return 1 / std::sqrt(a);
    case Op::Log2: return std::log2(a);
    case Op::Add: return a + b;
    case Op::Sub: return a - b;
    case Op::Mul: return a * b;
    case Op::Div: return a / b;
    case Op::FloorDiv: return real_floor_division(a, b);
    case Op::Fmod: return std::fmod(a, b);
    case Op::Remainder: return real_remainder(a, b);
    case Op::Pow: return std::pow(a, b);
    case Op::Min: return -real_maximum(-a, -b);
    case Op::Max: return real_maximum(a, b);
    default: return std::nullopt;
  }
}

}  // namespace

bool can_fold(Op op) {
  return op == Op::Where || op == Op::Signbit || compare(op, 0, 0).has_value() || fold_integers(op, 1, 1) ||
         fold_reals(op, 1, 1);
}

Scalar fold(Op op, DType type, std::span<const Scalar> operands) {
  const Scalar a = operands.front();
  const Scalar b = operands.back();
  if (op == Op::Where) return a.as_integer() != 0 ? operands[1] : b;
  if (op == Op::Signbit) return Scalar::integer(std::signbit(a.as_real()) ? 1 : 0);
  if (op == Op::BitNot && type == DType::Bool) return Scalar::integer(1 - a.as_integer());
  const std::optional<bool> truth =
      is_floating(type) ? compare(op, a.as_real(), b.as_real()) : compare(op, a.as_integer(), b.as_integer());
  if (truth) return Scalar::integer(*truth ? 1 : 0);
  if (is_floating(type))
    return Scalar::real(fold_reals(op, a.as_real(), b.as_real()).value_or(0)).converted(type);
  // Scalars are sign-extended to 64 bits. A logical shift of a smaller integer must not shift those bits in.
  const uint64_t own = op == Op::ShiftRightLogical ? UINT64_MAX >> (64 - 8 * size_of(type)) : UINT64_MAX;
  const auto first = static_cast<int64_t>(static_cast<uint64_t>(a.as_integer()) & own);
  const uint64_t bits = fold_integers(op, first, b.as_integer()).value_or(0);
  return Scalar::integer(static_cast<int64_t>(bits)).converted(type);
}

}  // namespace fusewright
