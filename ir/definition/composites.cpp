// The decompositions. Softmax and variance are written as frameworks write them, so that one pattern in
// passes/online_reductions.h matches both.
#include "ir/definition/composites.h"

#include <cmath>
#include <limits>
#include <numbers>

namespace fusewright::composites {
namespace {

// As `widened`, for the composites that are also defined on complex numbers.
Value widened_or_complex(Fusion& fusion, const Value& x) {
  fusion.check_numeric(x, "arg");
  if (!is_inexact(x.dtype)) {
    fusion.reject(ErrorKind::Type, "arg must be floating, but has dtype ", name_of(x.dtype));
  }
  return fusion.cast(x, compute_type(x.dtype));
}

// A floating argument, in its compute type.
Value widened(Fusion& fusion, const Value& x) {
  fusion.check_real(x, "arg");
  return widened_or_complex(fusion, x);
}

Value squared_magnitude(Fusion& fusion, const Value& x) {
  if (!is_complex(x.dtype)) return fusion.map(Op::Mul, {x, x});
  return fusion.map(Op::Add, {squared_magnitude(fusion, fusion.map(Op::RealPart, {x})),
                              squared_magnitude(fusion, fusion.map(Op::ImagPart, {x}))});
}

// Divides by a real scalar. A complex division would spread an infinity in one part to the other.
Value divided(Fusion& fusion, const Value& x, const Value& divisor) {
  if (!is_complex(x.dtype)) return fusion.map(Op::Div, {x, fusion.cast(divisor, x.dtype)});
  return fusion.map(Op::MakeComplex, {divided(fusion, fusion.map(Op::RealPart, {x}), divisor),
                                      divided(fusion, fusion.map(Op::ImagPart, {x}), divisor)});
}

// A weight, bias or epsilon, checked and cast to x's type.
Value parameter(Fusion& fusion, const Value& value, const Value& x, std::string_view argument) {
  fusion.check_numeric(value, argument);
  if (value.rank > x.rank) {
    fusion.reject(ErrorKind::Value, argument, " must have rank ", x.rank, " or less, but has rank ",
                  value.rank);
  }
  return fusion.cast(value, x.dtype);
}

// Casts a reduction that kept its axes to the result's type, and drops the axes unless they are wanted.
Value finished(Fusion& fusion, const Value& kept, DType type, const Axes& axes, bool keep_axes) {
  const Value result = fusion.cast(kept, type);
  return keep_axes ? result : fusion.squeeze(result, axes);
}

struct ShiftedExponentials {
  Value maximum;
  Value shifted;
  Value exponentials;
  Value sum;
};

ShiftedExponentials shifted_exponentials(Fusion& fusion, const Value& x, const Axes& axes) {
  const Value wide = widened(fusion, x);
  const Value maximum = fusion.reduce(Reducer::Max, wide, axes, true);
  const Value shifted = fusion.map(Op::Sub, {wide, maximum});
  const Value exponentials = fusion.map(Op::Exp, {shifted});
  return {maximum, shifted, exponentials, fusion.reduce(Reducer::Sum, exponentials, axes, true)};
}

Value inverse_deviation(Fusion& fusion, const Value& squares, const Value& count, const Value& epsilon) {
  const Value variance = fusion.map(Op::Div, {squares, fusion.cast(count, squares.dtype)});
  return fusion.map(Op::Rsqrt, {fusion.map(Op::Add, {variance, parameter(fusion, epsilon, squares, "eps")})});
}

Value scale_and_shift(Fusion& fusion, const Value& x, const std::optional<Value>& weight,
                      const std::optional<Value>& bias) {
  if (!weight) return bias ? fusion.map(Op::Add, {x, parameter(fusion, *bias, x, "bias")}) : x;
  const Value scale = parameter(fusion, *weight, x, "weight");
  if (!bias) return fusion.map(Op::Mul, {x, scale});
  return fusion.map(Op::Fma, {x, scale, parameter(fusion, *bias, x, "bias")});
}

std::optional<Value> small_power(Fusion& fusion, const Value& base, double exponent) {
  const auto square = [&] { return fusion.map(Op::Mul, {base, base}); };
  if (exponent == 2) return square();
  if (exponent == 3) return fusion.map(Op::Mul, {square(), base});
  if (!is_floating(base.dtype)) return std::nullopt;
  if (exponent == 1) return fusion.map(Op::Copy, {base});
  if (exponent == 0.5) return fusion.map(Op::Sqrt, {base});
  if (exponent == -0.5) return fusion.map(Op::Rsqrt, {base});
  if (exponent == -1) return fusion.map(Op::Reciprocal, {base});
  if (exponent == 4) return fusion.map(Op::Mul, {square(), square()});
  if (std::abs(exponent) == 1.5) {
    // A power of -0 or -infinity is that of +0 or infinity, where their roots are not.
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    const Value x = fusion.map(
        Op::Where, {fusion.map(Op::Eq, {base, -kInfinity}), kInfinity, fusion.map(Op::Add, {base, 0})});
    if (exponent > 0) return fusion.map(Op::Mul, {x, fusion.map(Op::Sqrt, {x})});
    const Value root = fusion.map(Op::Rsqrt, {x});
    return fusion.map(Op::Mul, {fusion.map(Op::Mul, {root, root}), root});
  }
  if (exponent == -2) return fusion.map(Op::Reciprocal, {square()});
  return std::nullopt;
}

}  // namespace

Value count(Fusion& fusion, const Value& x, const Axes& axes) {
  const Fusion::Scope scope(fusion, "count");
  Value product = fusion.constant(1, DType::Int64);
  for (const int axis : fusion.checked_axes(axes, x.rank)) {
    product = fusion.map(Op::Mul, {product, fusion.size(x, axis)});
  }
  return product;
}

Value mean(Fusion& fusion, const Value& x, const Axes& axes, bool keep_axes) {
  const Fusion::Scope scope(fusion, "mean");
  const Value sum = fusion.reduce(Reducer::Sum, widened_or_complex(fusion, x), axes, true);
  return finished(fusion, divided(fusion, sum, count(fusion, x, axes)), x.dtype, axes, keep_axes);
}

std::pair<Value, Value> moments(Fusion& fusion, const Value& x, const Axes& axes) {
  const Fusion::Scope scope(fusion, "moments");
  const Value wide = widened_or_complex(fusion, x);
  const Value centre = mean(fusion, wide, axes, true);
  const Value deviation = fusion.map(Op::Sub, {wide, centre});
  return {centre, fusion.reduce(Reducer::Sum, squared_magnitude(fusion, deviation), axes, true)};
}

std::pair<Value, Value> var_mean(Fusion& fusion, const Value& x, const Axes& axes, const Value& correction,
                                 bool keep_axes) {
  const Fusion::Scope scope(fusion, "var_mean");
  fusion.check_scalar(correction, "correction");
  const auto [centre, squares] = moments(fusion, x, axes);
  const Value elements = fusion.cast(count(fusion, x, axes), DType::Float64);
  const Value freedom = fusion.map(Op::Sub, {elements, fusion.cast(correction, DType::Float64)});
  const Value divisor = fusion.cast(fusion.map(Op::Max, {freedom, 0}), squares.dtype);
  return {finished(fusion, fusion.map(Op::Div, {squares, divisor}), real_type(x.dtype), axes, keep_axes),
          finished(fusion, centre, x.dtype, axes, keep_axes)};
}

Value logsumexp(Fusion& fusion, const Value& x, const Axes& axes, bool keep_axes) {
  const Fusion::Scope scope(fusion, "logsumexp");
  const ShiftedExponentials row = shifted_exponentials(fusion, x, axes);
  const Value total = fusion.map(Op::Add, {fusion.map(Op::Log, {row.sum}), row.maximum});
  // An infinite maximum makes the sum NaN, and is itself the answer.
  const Value is_infinite =
      fusion.map(Op::Eq, {fusion.map(Op::Abs, {row.maximum}), std::numeric_limits<double>::infinity()});
  return finished(fusion, fusion.map(Op::Where, {is_infinite, row.maximum, total}), x.dtype, axes, keep_axes);
}

Value softmax(Fusion& fusion, const Value& x, int axis) {
  const Fusion::Scope scope(fusion, "softmax");
  const ShiftedExponentials row = shifted_exponentials(fusion, x, {axis});
  return fusion.cast(fusion.map(Op::Mul, {row.exponentials, fusion.map(Op::Reciprocal, {row.sum})}), x.dtype);
}

Value log_softmax(Fusion& fusion, const Value& x, int axis) {
  const Fusion::Scope scope(fusion, "log_softmax");
  const ShiftedExponentials row = shifted_exponentials(fusion, x, {axis});
  return fusion.cast(fusion.map(Op::Sub, {row.shifted, fusion.map(Op::Log, {row.sum})}), x.dtype);
}

std::tuple<Value, Value, Value> layer_norm(Fusion& fusion, const Value& x, const Axes& axes,
                                           const std::optional<Value>& weight,
                                           const std::optional<Value>& bias, const Value& epsilon) {
  const Fusion::Scope scope(fusion, "layer_norm");
  const Value wide = widened(fusion, x);
  const auto [centre, squares] = moments(fusion, wide, axes);
  const Value scale = inverse_deviation(fusion, squares, count(fusion, x, axes), epsilon);
  const Value normalized = fusion.map(Op::Mul, {fusion.map(Op::Sub, {wide, centre}), scale});
  return {fusion.cast(scale_and_shift(fusion, normalized, weight, bias), x.dtype), centre, scale};
}

std::pair<Value, Value> rms_norm(Fusion& fusion, const Value& x, const Axes& axes,
                                 const std::optional<Value>& weight, const std::optional<Value>& epsilon) {
  const Fusion::Scope scope(fusion, "rms_norm");
  const Value wide = widened(fusion, x);
  const double machine_epsilon = std::ldexp(1.0, -info(wide.dtype).fraction_bits);
  const Value squares = fusion.reduce(Reducer::Sum, fusion.map(Op::Mul, {wide, wide}), axes, true);
  const Value scale =
      inverse_deviation(fusion, squares, count(fusion, x, axes), epsilon.value_or(machine_epsilon));
  const Value normalized = fusion.map(Op::Mul, {wide, scale});
  return {fusion.cast(scale_and_shift(fusion, normalized, weight, std::nullopt), x.dtype), scale};
}

Value gelu(Fusion& fusion, const Value& x, bool tanh_approximation) {
  const Fusion::Scope scope(fusion, "gelu");
  const Value wide = widened(fusion, x);
  const auto gated = [&](const Value& gate) {
    return fusion.cast(fusion.map(Op::Mul, {wide, gate}), x.dtype);
  };
  if (!tanh_approximation) {
    const Value erf = fusion.map(Op::Erf, {fusion.map(Op::Mul, {wide, std::numbers::sqrt2 / 2})});
    return gated(fusion.map(Op::Fma, {erf, 0.5, 0.5}));
  }
  // (1 + tanh u) / 2 is sigmoid(2u), where u = sqrt(2 / pi) * (x + 0.044715 x^3).
  constexpr double kLinear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const Value slope = fusion.map(Op::Fma, {fusion.map(Op::Mul, {wide, wide}), kLinear * 0.044715, kLinear});
  return gated(fusion.map(Op::Sigmoid, {fusion.map(Op::Mul, {wide, slope})}));
}

Value silu(Fusion& fusion, const Value& x) {
  const Fusion::Scope scope(fusion, "silu");
  const Value wide = widened_or_complex(fusion, x);
  return fusion.cast(fusion.map(Op::Mul, {wide, fusion.map(Op::Sigmoid, {wide})}), x.dtype);
}

Value power(Fusion& fusion, const Value& base, const Value& exponent) {
  const Fusion::Scope scope(fusion, "pow");
  fusion.check_numeric(exponent, "the exponent");
  if (exponent.constant && !base.is_literal() && base.dtype != DType::Bool) {
    const Value wide = fusion.cast(base, compute_type(base.dtype));
    if (const auto result = small_power(fusion, wide, exponent.constant->as_real())) {
      return fusion.cast(*result, base.dtype);
    }
  }
  return fusion.map(Op::Pow, {base, exponent});
}

}  // namespace fusewright::composites
