// The elementwise operations of the graph. Each row needs a device expression (codegen/device/) and a CPU
// expression (expressions.h or runtime/evaluator/); the build fails without either. The other public
// operations, which are built from these, are in definition/elementwise.cpp.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "ir/dtype.h"

namespace fusewright {

// The types that an operation accepts. Its operands have one type, which is never a narrow float. An
// operation on floats also takes complex numbers if passes/complex_math.h has a formula for it.
enum class TypeRule : uint8_t {
  Any,        // every type; on bool, add is `or` and mul is `and`
  Number,     // every type but bool
  Floating,   // float32 and float64
  Bits,       // bool and the integers
  Integer,    // the integers
  Predicate,  // every type; gives bool
  Complex,    // a complex type; gives that of its parts
  Parts,      // float32 and float64; gives a complex type
  Select,     // a bool, then two operands of any one type
};

// Columns: enumerator, name, arity, type rule, and the approximate cost in float32 GPU instructions. A row
// that ends in a docstring is also a public function of floats, in every front end.
//
// - Integer arithmetic wraps.
// - Integer div truncates and floor_div rounds down. fmod has the dividend's sign, remainder the divisor's.
//   All four give 0 for an integer divisor of 0, and wrap for INT_MIN / -1.
// - An integer power with a negative exponent is 0 unless the base is 1 or -1.
// - A shift by a negative count, or by the width or more, shifts every bit out.
// - min and max propagate NaN, and order -0 below +0. round takes ties to even.
// - The second operand of ldexp is a whole number.
// - The rows from BesselJ0 to Hermite are defined in codegen/device/{bessel,gamma,polynomials}.cuh.
// clang-format off
#define FUSEWRIGHT_OPS(ROW)                                                                                 \
  ROW(Copy,       copy,        1, Any,       0)                                                             \
  ROW(Neg,        neg,         1, Number,    0)                                                             \
  ROW(Abs,        abs,         1, Any,       0)                                                             \
  ROW(Ceil,       ceil,        1, Floating,  2)                                                             \
  ROW(Floor,      floor,       1, Floating,  2)                                                             \
  ROW(Trunc,      trunc,       1, Floating,  2)                                                             \
  ROW(Round,      round,       1, Floating,  2)                                                             \
  ROW(Reciprocal, reciprocal,  1, Floating,  8, "1 / x.")                                                   \
  ROW(Sqrt,       sqrt,        1, Floating,  9, "The square root.")                                         \
  ROW(Rsqrt,      rsqrt,       1, Floating,  4, "1 / sqrt(x).")                                             \
  ROW(Exp,        exp,         1, Floating,  8, "e to the power x.")                                        \
  ROW(Exp2,       exp2,        1, Floating,  4, "2 to the power x.")                                        \
  ROW(Expm1,      expm1,       1, Floating,  22, "exp(x) - 1, accurate near 0.")                            \
  ROW(Log,        log,         1, Floating,  22, "The natural logarithm.")                                  \
  ROW(Log2,       log2,        1, Floating,  24, "The logarithm to base 2.")                                \
  ROW(Log10,      log10,       1, Floating,  24, "The logarithm to base 10.")                               \
  ROW(Log1p,      log1p,       1, Floating,  26, "log(1 + x), accurate near 0.")                            \
  ROW(Sigmoid,    sigmoid,     1, Floating,  16, "1 / (1 + exp(-x)).")                                      \
  ROW(Sin,        sin,         1, Floating,  32, "The sine.")                                               \
  ROW(Cos,        cos,         1, Floating,  32, "The cosine.")                                             \
  ROW(Tan,        tan,         1, Floating,  36, "The tangent.")                                            \
  ROW(Asin,       asin,        1, Floating,  26, "The inverse sine.")                                       \
  ROW(Acos,       acos,        1, Floating,  28, "The inverse cosine.")                                     \
  ROW(Atan,       atan,        1, Floating,  22, "The inverse tangent.")                                    \
  ROW(Sinh,       sinh,        1, Floating,  26, "The hyperbolic sine.")                                    \
  ROW(Cosh,       cosh,        1, Floating,  16, "The hyperbolic cosine.")                                  \
  ROW(Tanh,       tanh,        1, Floating,  16, "The hyperbolic tangent.")                                 \
  ROW(Asinh,      asinh,       1, Floating,  48, "The inverse hyperbolic sine.")                            \
  ROW(Acosh,      acosh,       1, Floating,  48, "The inverse hyperbolic cosine.")                          \
  ROW(Atanh,      atanh,       1, Floating,  36, "The inverse hyperbolic tangent.")                         \
  ROW(Erf,        erf,         1, Floating,  24, "The error function.")                                     \
  ROW(Erfc,       erfc,        1, Floating,  44, "1 - erf(x), accurate for large x.")                       \
  ROW(Erfinv,     erfinv,      1, Floating,  28, "The inverse of erf.")                                     \
  ROW(Erfcinv,    erfcinv,     1, Floating,  36, "The inverse of erfc.")                                    \
  ROW(Lgamma,     lgamma,      1, Floating,  90, "log(abs(gamma(x))).")                                     \
  ROW(Logb,       logb,        1, Floating,  8)                                                             \
  ROW(Signbit,    signbit,     1, Predicate, 1)                                                             \
  ROW(BitNot,     bit_not,     1, Bits,      1)                                                             \
  ROW(Add,        add,         2, Any,       1)                                                             \
  ROW(Sub,        sub,         2, Number,    1)                                                             \
  ROW(Mul,        mul,         2, Any,       1)                                                             \
  ROW(Div,        div,         2, Number,    9)                                                             \
  ROW(FloorDiv,   floor_div,   2, Number,    50)                                                            \
  ROW(Fmod,       fmod,        2, Number,    36)                                                            \
  ROW(Remainder,  remainder,   2, Number,    40)                                                            \
  ROW(Pow,        pow,         2, Number,    70)                                                            \
  ROW(Min,        min,         2, Any,       1)                                                             \
  ROW(Max,        max,         2, Any,       1)                                                             \
  ROW(Atan2,      atan2,       2, Floating,  44, "The angle of the point (x2, x1).")                        \
  ROW(Hypot,      hypot,       2, Floating,  24, "sqrt(x1**2 + x2**2), without overflow.")                  \
  ROW(Copysign,   copysign,    2, Floating,  1, "x1 with the sign of x2.")                                  \
  ROW(Nextafter,  nextafter,   2, Floating,  14)                                                            \
  ROW(LogAddExp,  logaddexp,   2, Floating,  40, "log(exp(x1) + exp(x2)), without overflow.")               \
  ROW(Ldexp,      ldexp,       2, Floating,  12)                                                            \
  ROW(BitAnd,     bit_and,     2, Bits,      1)                                                             \
  ROW(BitOr,      bit_or,      2, Bits,      1)                                                             \
  ROW(BitXor,     bit_xor,     2, Bits,      1)                                                             \
  ROW(ShiftLeft,  shift_left,  2, Integer,   2)                                                             \
  ROW(ShiftRight, shift_right, 2, Integer,   2)                                                             \
  ROW(ShiftRightLogical, shift_right_logical, 2, Integer, 2)                                                \
  ROW(Gcd,        gcd,         2, Integer,   200)                                                           \
  ROW(Eq,         eq,          2, Predicate, 1)                                                             \
  ROW(Ne,         ne,          2, Predicate, 1)                                                             \
  ROW(Lt,         lt,          2, Predicate, 1)                                                             \
  ROW(Le,         le,          2, Predicate, 1)                                                             \
  ROW(Gt,         gt,          2, Predicate, 1)                                                             \
  ROW(Ge,         ge,          2, Predicate, 1)                                                             \
  ROW(Fma,        fma,         3, Floating,  1)                                                             \
  ROW(BesselJ0,   bessel_j0,   1, Floating,  70)                                                            \
  ROW(BesselJ1,   bessel_j1,   1, Floating,  70)                                                            \
  ROW(BesselY0,   bessel_y0,   1, Floating,  100)                                                           \
  ROW(BesselY1,   bessel_y1,   1, Floating,  100)                                                           \
  ROW(BesselI0e,  bessel_i0e,  1, Floating,  200)                                                           \
  ROW(BesselI1e,  bessel_i1e,  1, Floating,  200)                                                           \
  ROW(BesselK0e,  bessel_k0e,  1, Floating,  1500)                                                          \
  ROW(BesselK1e,  bessel_k1e,  1, Floating,  1500)                                                          \
  ROW(AiryAi,     airy_ai,     1, Floating,  1500)                                                          \
  ROW(Erfcx,      erfcx,       1, Floating,  70)                                                            \
  ROW(Digamma,    digamma,     1, Floating,  120)                                                           \
  ROW(Trigamma,   trigamma,    1, Floating,  120)                                                           \
  ROW(Zeta,       zeta,        2, Floating,  2500)                                                          \
  ROW(Igamma,     igamma,      2, Floating,  1500)                                                          \
  ROW(Igammac,    igammac,     2, Floating,  1500)                                                          \
  ROW(Legendre,   legendre,    2, Floating,  300)                                                           \
  ROW(Laguerre,   laguerre,    2, Floating,  300)                                                           \
  ROW(Chebyshev,  chebyshev,   3, Floating,  100)                                                           \
  ROW(Hermite,    hermite,     3, Floating,  100)                                                           \
  ROW(RealPart,   real_part,   1, Complex,   0)                                                             \
  ROW(ImagPart,   imag_part,   1, Complex,   0)                                                             \
  ROW(MakeComplex, make_complex, 2, Parts,   0)                                                             \
  ROW(Where,      where,       3, Select,    1)
// clang-format on

enum class Op : uint8_t {
#define FUSEWRIGHT_ROW(id, ...) id,
  FUSEWRIGHT_OPS(FUSEWRIGHT_ROW)
#undef FUSEWRIGHT_ROW
};

struct OpInfo {
  std::string_view name;
  int arity;
  TypeRule rule;
  int instructions;
};

const OpInfo& info(Op op);
std::optional<Op> find_op(std::string_view name);
bool accepts(Op op, DType operand_type);
DType result_type(Op op, DType operand_type);
// The identity element of Add, Mul, Min, Max or LogAddExp.
Scalar identity_of(Op op, DType type);

}  // namespace fusewright
