#include "ir/passes/complex_math.h"

#include <algorithm>
#include <array>
#include <limits>
#include <numbers>

namespace fusewright::formula {
namespace {

using enum Op;
using Z = Complex;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kLargeExponent =
    64;                           // from here on, exp may overflow where its product with a cosine does not
constexpr double kFar = 0x1p28;   // from here on, z^2 + 1 rounds to z^2
constexpr double kFlatTanh = 20;  // from here on, tanh rounds to 1

Real of(Op op, const auto&... operands) { return map(op, {operands...}); }
Real is_infinite(const Real& x) { return eq(abs(x), kInfinity); }
// Multiplies, but a factor of zero beats infinity and NaN.
Real times(const Real& factor, const Real& other) {
  return where(eq(factor, 0), factor * of(Copysign, 1, other), factor * other);
}

Z operator-(const Z& z) { return {-z.re, -z.im}; }
Z operator+(const Z& a, const Z& b) { return {a.re + b.re, a.im + b.im}; }
Z operator*(const Z& a, const Z& b) { return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re}; }
Z plus(const Z& z, double addend) { return {z.re + addend, z.im}; }
Z scaled(const Z& z, double factor) { return {z.re * factor, z.im * factor}; }
Z times_i(const Z& z) { return {-z.im, z.re}; }
Z times_minus_i(const Z& z) { return {z.im, -z.re}; }
Z to(const Z& z, DType type) { return {z.re.to(type), z.im.to(type)}; }
Z filled(const Z& z, double real) { return {z.re.filled(real), z.re.filled(0)}; }
Z choose(const Real& test, const Z& a, const Z& b) {
  return {where(test, a.re, b.re), where(test, a.im, b.im)};
}
Real magnitude(const Z& z) { return of(Hypot, z.re, z.im); }
Real is_zero(const Z& z) { return eq(z.re, 0) & eq(z.im, 0); }

// Smith's method, which squares nothing.
Z operator/(const Z& a, const Z& b) {
  const Real is_wide = abs(b.re) >= abs(b.im);
  const Z top = choose(is_wide, a, times_minus_i(a));
  const Z bottom = choose(is_wide, b, times_minus_i(b));
  const Real ratio = bottom.im / bottom.re;
  const Real divisor = fma(bottom.im, ratio, bottom.re);
  const Z quotient{fma(top.im, ratio, top.re) / divisor, fma(top.re, -ratio, top.im) / divisor};
  return choose(is_zero(b), scaled(a, kInfinity), quotient);
}

Z reciprocal(const Z& z) { return filled(z, 1) / z; }

Z exp(const Z& z) {
  const Real is_large = z.re > kLargeExponent;
  const Real first = of(Exp, where(is_large, z.re * 0.5, z.re));
  const Real second = where(is_large, first, 1);
  const Real angle = where(eq(z.re, -kInfinity), 0, z.im);
  return {of(Cos, angle) * first * second, times(times(of(Sin, angle), first), second)};
}

Z expm1(const Z& z) {
  const Real half_sine = of(Sin, z.im * 0.5);
  const Real near_zero = of(Expm1, z.re) * of(Cos, z.im) - 2 * half_sine * half_sine;
  const Z whole = exp(z);
  return {where(abs(z.re) < 1, near_zero, whole.re - 1), whole.im};
}

Z log(const Z& z) {
  const Real large = of(Max, abs(z.re), abs(z.im));
  const Real small = of(Min, abs(z.re), abs(z.im));
  const Real near_one = of(Log1p, fma(large - 1, large + 1, small * small)) * 0.5;
  const Real is_huge = large > kFar;  // its magnitude may overflow, so it is halved
  const Real general = of(Log, magnitude(choose(is_huge, scaled(z, 0.5), z))) +
                       where(is_huge, large.filled(std::numbers::ln2), 0);
  return {where((large > 0.5) & (large < 2), near_one, general), of(Atan2, z.im, z.re)};
}

Z log1p(const Z& z) {
  const Z whole = log(plus(z, 1));
  const Real near_zero = of(Log1p, fma(z.re, z.re + 2, z.im * z.im)) * 0.5;
  return {where(magnitude(z) < 0.5, near_zero, whole.re), whole.im};
}

Z sqrt(const Z& z) {
  // Scaling down first keeps the largest floats from overflowing, but would lose the smallest.
  const Real is_huge = magnitude(z) > kFar;
  const Z w = choose(is_huge, scaled(z, 0.25), z);
  const Real root = of(Sqrt, (abs(w.re) + magnitude(w)) * 0.5) * where(is_huge, z.re.filled(2), 1);
  const Real large = where(is_infinite(z.im), kInfinity, root);
  const Real small = where(is_infinite(z.im), kInfinity, where(is_zero(z), 0, abs(z.im) / (root * 2)));
  return {where(z.re < 0, small, large), of(Copysign, where(z.re < 0, large, small), z.im)};
}

Z sinh(const Z& z) { return {times(of(Sinh, z.re), of(Cos, z.im)), times(of(Sin, z.im), of(Cosh, z.re))}; }

Z cosh(const Z& z) {
  const Real sine = of(Sin, z.im);
  const Real sinh = of(Sinh, z.re);
  return {of(Cosh, z.re) * of(Cos, z.im), where(eq(sinh, 0), times(sinh, sine), times(sine, sinh))};
}

// This and the inverse functions are in Kahan's forms, which neither cancel nor overflow early.
Z tanh(const Z& z) {
  const Real tangent = of(Tan, z.im);
  const Real sinh = of(Sinh, z.re);
  const Real secant_squared = fma(tangent, tangent, 1);
  const Real divisor = fma(secant_squared * sinh, sinh, 1);
  const Z near{secant_squared * of(Sqrt, fma(sinh, sinh, 1)) * sinh / divisor, tangent / divisor};
  const Z far{of(Copysign, 1, z.re), times(of(Exp, abs(z.re) * -2), 4 * tangent / secant_squared)};
  return choose(abs(z.re) > kFlatTanh, far, near);
}

// Far from 0, the inverse functions are log(2 |z|) and an angle.
Real is_far(const Z& z) { return magnitude(scaled(z, 0.5)) > kFar; }
Real far_height(const Z& z) { return of(Log, magnitude(scaled(z, 0.5))) + 2 * std::numbers::ln2; }

Z asin(const Z& z) {
  const Z a = sqrt(plus(-z, 1));
  const Z b = sqrt(plus(z, 1));
  const Z near{of(Atan2, z.re, a.re * b.re - a.im * b.im), of(Asinh, a.re * b.im - a.im * b.re)};
  return choose(is_far(z), {of(Atan2, z.re, abs(z.im)), of(Copysign, far_height(z), z.im)}, near);
}

Z acosh(const Z& z) {
  const Z a = sqrt(plus(z, -1));
  const Z b = sqrt(plus(z, 1));
  const Z near{of(Asinh, a.re * b.re + a.im * b.im), 2 * of(Atan2, a.im, b.re)};
  return choose(is_far(z), {far_height(z), of(Atan2, z.im, z.re)}, near);
}

Z acos(const Z& z) {
  const Z turned = acosh(z);
  return {abs(turned.im), -of(Copysign, turned.re, z.im)};
}

Z atanh(const Z& z) {
  const Real x = abs(z.re);
  const Real distance = of(Hypot, 1 - x, z.im);
  const Real beside_pole =
      (std::numbers::ln2 - of(Log, distance)) * 0.5;  // where 4 / distance^2 may overflow
  const Real general = of(Log1p, x / distance * 4 / distance) * 0.25;
  const Real re = where(is_infinite(distance), 0, where(distance < 1 / (kFar * kFar), beside_pole, general));
  const Real angle = where(is_infinite(distance) & eq(z.im, z.im), of(Copysign, std::numbers::pi, z.im),
                           of(Atan2, 2 * z.im, (1 - x) * (1 + x) - z.im * z.im));
  return {of(Copysign, re, z.re), angle * 0.5};
}

Z sigmoid(const Z& z) {
  const Z small = exp(choose(z.re < 0, z, -z));
  return choose(z.re < 0, small, filled(z, 1)) / plus(small, 1);
}

// The exponential magnifies the logarithm's rounding, so that is done in float64.
Z pow(const Z& base, const Z& exponent) {
  const double known = exponent.im.constant() == 0 ? exponent.re.constant().value_or(0) : 0;
  if (known == 1 || known == 2 || known == 3)
    return known == 1 ? base : known == 2 ? base * base : base * base * base;
  if (known == 0.5) return sqrt(base);
  if (known == -0.5 || known == -1 || known == -2) return reciprocal(pow(base, filled(base, -known)));
  const Z general = to(exp(to(exponent, DType::Float64) * log(to(base, DType::Float64))), base.re.dtype());
  return choose(is_zero(exponent), filled(base, 1),
                choose(is_zero(base) & (exponent.re > 0), filled(base, 0), general));
}

Z real(const Real& x) { return {x, x}; }

using Operands = const std::vector<Z>&;
template <Z (*function)(const Z&)>
Z unary(Operands z) {
  return function(z[0]);
}
// -i f(iz) turns a hyperbolic function into a circular one, and back.
template <Z (*function)(const Z&)>
Z turned(Operands z) {
  return times_minus_i(function(times_i(z[0])));
}

struct Formula {
  Op op;
  Z (*function)(Operands);
};

constexpr auto kFormulas = std::to_array<Formula>({
    {Abs, [](Operands z) { return real(magnitude(z[0])); }},
    {Acos, unary<acos>},
    {Acosh, unary<acosh>},
    {Add, [](Operands z) { return z[0] + z[1]; }},
    {Asin, unary<asin>},
    {Asinh, turned<asin>},
    {Atan, turned<atanh>},
    {Atanh, unary<atanh>},
    {Copy, [](Operands z) { return z[0]; }},
    {Cos, [](Operands z) { return cosh(times_i(z[0])); }},
    {Cosh, unary<cosh>},
    {Div, [](Operands z) { return z[0] / z[1]; }},
    {Eq, [](Operands z) { return real(eq(z[0].re, z[1].re) & eq(z[0].im, z[1].im)); }},
    {Exp, unary<exp>},
    {Exp2,
     [](Operands z) {
       return to(exp(scaled(to(z[0], DType::Float64), std::numbers::ln2)), z[0].re.dtype());
     }},
    {Expm1, unary<expm1>},
    {ImagPart, [](Operands z) { return real(z[0].im); }},
    {Log, unary<log>},
    {Log10, [](Operands z) { return scaled(log(z[0]), std::numbers::log10e); }},
    {Log1p, unary<log1p>},
    {Log2, [](Operands z) { return scaled(log(z[0]), std::numbers::log2e); }},
    {Mul, [](Operands z) { return z[0] * z[1]; }},
    {Ne, [](Operands z) { return real(ne(z[0].re, z[1].re) | ne(z[0].im, z[1].im)); }},
    {Neg, [](Operands z) { return -z[0]; }},
    {Pow, [](Operands z) { return pow(z[0], z[1]); }},
    {RealPart, [](Operands z) { return real(z[0].re); }},
    {Reciprocal, unary<reciprocal>},
    {Rsqrt, [](Operands z) { return reciprocal(sqrt(z[0])); }},
    {Sigmoid, unary<sigmoid>},
    {Sin, turned<sinh>},
    {Sinh, unary<sinh>},
    {Sqrt, unary<sqrt>},
    {Sub, [](Operands z) { return Z{z[0].re - z[1].re, z[0].im - z[1].im}; }},
    {Tan, turned<tanh>},
    {Tanh, unary<tanh>},
});

}  // namespace

bool has_complex_formula(Op op) { return op == Where || std::ranges::count(kFormulas, op, &Formula::op) > 0; }

Z complex_map(Op op, const std::vector<Z>& operands) {
  return std::ranges::find(kFormulas, op, &Formula::op)->function(operands);
}

// Multiplies lengths and adds angles, in float64. Quarter turns are counted apart, and stay exact.
Z complex_product(const Z& z, const std::function<Real(Op, const Real&)>& combine) {
  const Z wide = to(z, DType::Float64);
  const Real is_upright = abs(wide.im) > abs(wide.re);
  const Z flat = choose(is_upright, times_minus_i(wide), wide);
  const Real turns = combine(Add, is_upright.to(DType::Int64) + 2 * (flat.re < 0).to(DType::Int64));
  const Real angle = combine(Add, where(eq(flat.re, 0), 0, of(Atan, flat.im / flat.re)));
  const Real length = combine(Mul, magnitude(wide));
  Z result{length * of(Cos, angle), times(of(Sin, angle), length)};
  result = choose(ne(turns & 1, 0), times_i(result), result);
  return to(choose(ne(turns & 2, 0), -result, result), z.re.dtype());
}

}  // namespace fusewright::formula
