// The table of public elementwise operations, their bodies, and type promotion.
#include <algorithm>
#include <array>
#include <limits>

#include "ir/definition/operations.h"

namespace fusewright::ops {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Bool, integer or floating, in ascending order.
int category(DType type) { return is_floating(type) ? 2 : static_cast<int>(is_integer(type)); }

// Scalar, tensor of rank 0, or tensor with axes, in ascending order of their say in promotion.
int tier(const Value& value) { return value.rank > 0 ? 2 : static_cast<int>(!value.is_scalar()); }

template <Op op>
Value map(Fusion& fusion, const Values& operands) {
  return fusion.map(op, operands);
}

// Rounding leaves integers unchanged.
template <Op op>
Value rounding(Fusion& fusion, const Values& x) {
  return fusion.map(is_inexact(x[0].dtype) ? op : Op::Copy, x);
}

Value frac(Fusion& fusion, const Values& x) {
  return fusion.map(Op::Sub, {x[0], rounding<Op::Trunc>(fusion, x)});
}
Value relu(Fusion& fusion, const Values& x) { return fusion.map(Op::Max, {x[0], 0}); }
Value silu(Fusion& fusion, const Values& x) { return composites::silu(fusion, x[0]); }
Value power(Fusion& fusion, const Values& x) { return composites::power(fusion, x[0], x[1]); }

Value sign(Fusion& fusion, const Values& x) {
  if (x[0].dtype == DType::Bool) return fusion.map(Op::Copy, x);
  if (is_complex(x[0].dtype)) {
    const Value length = fusion.map(Op::Abs, x);
    const auto part = [&](Op op) { return fusion.map(Op::Div, {fusion.map(op, x), length}); };
    const Value unit = fusion.map(Op::MakeComplex, {part(Op::RealPart), part(Op::ImagPart)});
    return fusion.map(Op::Where, {fusion.map(Op::Eq, {length, 0}), 0, unit});
  }
  const auto holds = [&](Op op) { return fusion.cast(fusion.map(op, {x[0], 0}), x[0].dtype); };
  return fusion.map(Op::Sub, {holds(Op::Gt), holds(Op::Lt)});
}

Value segment_set(Fusion& fusion, const Values& x) {
  return x[0].is_scalar() ? x[0] : fusion.kernel_boundary(x[0]);
}

Value isnan(Fusion& fusion, const Values& x) { return fusion.map(Op::Ne, {x[0], x[0]}); }
Value isposinf(Fusion& fusion, const Values& x) {
  return fusion.map(Op::Eq, {as_floating(fusion, x[0]), kInfinity});
}
Value isneginf(Fusion& fusion, const Values& x) {
  return fusion.map(Op::Eq, {as_floating(fusion, x[0]), -kInfinity});
}
// Compares the magnitude with infinity. For a complex number, `join` combines the answers of its parts.
template <Op compare, Op join>
Value against_infinity(Fusion& fusion, const Values& x) {
  const auto holds = [&](const Value& real) {
    return fusion.map(compare, {fusion.map(Op::Abs, {as_floating(fusion, real)}), kInfinity});
  };
  if (!is_complex(x[0].dtype)) return holds(x[0]);
  return fusion.map(join, {holds(fusion.map(Op::RealPart, x)), holds(fusion.map(Op::ImagPart, x))});
}

Value real(Fusion& fusion, const Values& x) {
  return fusion.map(is_complex(x[0].dtype) ? Op::RealPart : Op::Copy, x);
}

Value imag(Fusion& fusion, const Values& x) {
  if (is_complex(x[0].dtype)) return fusion.map(Op::ImagPart, x);
  fusion.reject(ErrorKind::Type, "arg must be complex, but has dtype ", name_of(x[0].dtype));
}

Value isreal(Fusion& fusion, const Values& x) {
  if (is_complex(x[0].dtype)) return fusion.map(Op::Eq, {imag(fusion, x), 0});
  return fusion.map(Op::BitOr, {fusion.cast(x[0], DType::Bool), true});
}

Value complex(Fusion& fusion, const Values& x) {
  if (x[0].dtype != DType::Float32 && x[0].dtype != DType::Float64)
    fusion.reject(ErrorKind::Type, "real must be Float or Double, but has dtype ", name_of(x[0].dtype));
  if (x[1].dtype != x[0].dtype)
    fusion.reject(ErrorKind::Type, "imag must be of real's dtype ", name_of(x[0].dtype), ", but has ",
                  name_of(x[1].dtype));
  return fusion.map(Op::MakeComplex, x);
}

Value multiply_add(Fusion& fusion, const Value& a, const Value& b, const Value& addend) {
  if (is_floating(a.dtype)) return fusion.map(Op::Fma, {a, b, addend});
  return fusion.map(Op::Add, {fusion.map(Op::Mul, {a, b}), addend});
}

Value add_alpha(Fusion& fusion, const Values& x) { return multiply_add(fusion, x[1], x[2], x[0]); }
Value sub_alpha(Fusion& fusion, const Values& x) {
  return multiply_add(fusion, x[1], fusion.map(Op::Neg, {x[2]}), x[0]);
}
Value addcmul(Fusion& fusion, const Values& x) {
  return multiply_add(fusion, fusion.map(Op::Mul, {x[1], x[2]}), x[3], x[0]);
}

// Interpolates from the nearer end, so that weights 0 and 1 give the ends exactly.
Value lerp(Fusion& fusion, const Values& x) {
  const Value& weight = x[2];
  const Value distance = fusion.map(Op::Sub, {x[1], x[0]});
  if (!is_inexact(weight.dtype)) return multiply_add(fusion, weight, distance, x[0]);
  const Value near_start = fusion.map(Op::Lt, {fusion.map(Op::Abs, {weight}), 0.5});
  const Value factor = fusion.map(Op::Where, {near_start, weight, fusion.map(Op::Sub, {weight, 1})});
  return multiply_add(fusion, factor, distance, fusion.map(Op::Where, {near_start, x[0], x[1]}));
}

Value select(Fusion& fusion, const Value& condition, const Value& a, const Value& b, DType type) {
  return fusion.map(Op::Where, {condition, fusion.cast(a, type), fusion.cast(b, type)});
}

Value where(Fusion& fusion, const Values& x) {
  return select(fusion, x[0], x[1], x[2], common_type({x[1], x[2]}));
}

Value threshold(Fusion& fusion, const Values& x) {
  return select(fusion, apply(fusion, "le", {x[0], x[1]}), x[2], x[0], x[0].dtype);
}

using enum ElementwiseOp::Rule;

#define FUSEWRIGHT_ROW(id, name, arity, rule, instructions, ...) \
  __VA_OPT__({#name, arity, Float, map<Op::id>, __VA_ARGS__}, )
constexpr auto kTable = std::to_array<ElementwiseOp>({
    FUSEWRIGHT_OPS(FUSEWRIGHT_ROW)  // the rows of ir/ops.h that have a docstring
    {"neg", 1, Promote, map<Op::Neg>, "-x."},
    {"abs", 1, Keep, map<Op::Abs>, "The absolute value."},
    {"ceil", 1, Keep, rounding<Op::Ceil>, "Rounds up."},
    {"floor", 1, Keep, rounding<Op::Floor>, "Rounds down."},
    {"trunc", 1, Keep, rounding<Op::Trunc>, "Rounds towards zero."},
    {"round", 1, Keep, rounding<Op::Round>, "Rounds to nearest; ties go to even."},
    {"frac", 1, Keep, frac, "x - trunc(x)."},
    {"relu", 1, Keep, relu, "max(x, 0); NaN stays."},
    {"silu", 1, Keep, silu, "x * sigmoid(x), for floats."},
    {"sign", 1, Keep, sign, "-1, 0 or 1; NaN gives 0."},
    {"set", 1, Keep, map<Op::Copy>, "A copy."},
    {"segment_set", 1, Custom, segment_set, "A copy that is stored in memory."},
    {"real", 1, Keep, real, "The real part."},
    {"imag", 1, Custom, imag, "The imaginary part of a complex value."},
    {"complex", 2, Custom, complex, "x1 + x2 * i. Both are Float or both are Double."},
    {"isfinite", 1, Predicate, against_infinity<Op::Lt, Op::BitAnd>,
     "Whether x is neither infinite nor NaN."},
    {"isinf", 1, Predicate, against_infinity<Op::Eq, Op::BitOr>, "Whether x is infinite."},
    {"isnan", 1, Predicate, isnan, "Whether x is NaN."},
    {"isneginf", 1, Predicate, isneginf, "Whether x is minus infinity."},
    {"isposinf", 1, Predicate, isposinf, "Whether x is plus infinity."},
    {"isreal", 1, Predicate, isreal, "Whether the imaginary part is zero."},
    {"signbit", 1, Predicate, map<Op::Signbit>, "Whether the sign bit is set."},
    {"logical_not", 1, Logical, map<Op::BitNot>, "Whether x is zero."},
    {"logical_and", 2, Logical, map<Op::BitAnd>, "Whether both are nonzero."},
    {"logical_or", 2, Logical, map<Op::BitOr>, "Whether either is nonzero."},
    {"logical_xor", 2, Logical, map<Op::BitXor>, "Whether exactly one is nonzero."},
    {"bitwise_not", 1, Promote, map<Op::BitNot>, "~x."},
    {"bitwise_and", 2, Promote, map<Op::BitAnd>, "x1 & x2."},
    {"bitwise_or", 2, Promote, map<Op::BitOr>, "x1 | x2."},
    {"bitwise_xor", 2, Promote, map<Op::BitXor>, "x1 ^ x2."},
    {"bitwise_left_shift", 2, Promote, map<Op::ShiftLeft>, "x1 << x2."},
    {"bitwise_right_shift", 2, Promote, map<Op::ShiftRight>, "x1 >> x2; keeps the sign."},
    {"logical_right_shift", 2, Promote, map<Op::ShiftRightLogical>, "x1 >> x2; fills with zeros."},
    {"gcd", 2, Promote, map<Op::Gcd>, "The greatest common divisor."},
    {"add", 2, Promote, map<Op::Add>, "x1 + x2."},
    {"sub", 2, Promote, map<Op::Sub>, "x1 - x2."},
    {"mul", 2, Promote, map<Op::Mul>, "x1 * x2."},
    {"pow", 2, Promote, power, "x1 to the power x2."},
    {"minimum", 2, Promote, map<Op::Min>, "The smaller; NaN wins."},
    {"maximum", 2, Promote, map<Op::Max>, "The larger; NaN wins."},
    {"div", 2, Promote, map<Op::Div>, "x1 / x2; integers truncate."},
    {"truediv", 2, Float, map<Op::Div>, "x1 / x2, as floats."},
    {"floor_divide", 2, Promote, map<Op::FloorDiv>, "x1 // x2."},
    {"mod", 2, Promote, map<Op::Fmod>, "C's %; has x1's sign."},
    {"fmod", 2, Promote, map<Op::Fmod>, "The remainder with x1's sign."},
    {"remainder", 2, Promote, map<Op::Remainder>, "Python's %; has x2's sign."},
    {"nextafter", 2, Promote, map<Op::Nextafter>, "The float after x1 towards x2."},
    {"eq", 2, Predicate, map<Op::Eq>, "x1 == x2."},
    {"ne", 2, Predicate, map<Op::Ne>, "x1 != x2."},
    {"lt", 2, Predicate, map<Op::Lt>, "x1 < x2."},
    {"le", 2, Predicate, map<Op::Le>, "x1 <= x2."},
    {"gt", 2, Predicate, map<Op::Gt>, "x1 > x2."},
    {"ge", 2, Predicate, map<Op::Ge>, "x1 >= x2."},
    {"where", 3, Custom, where, "x2 where the bool x1 holds, and x3 elsewhere."},
    {"lerp", 3, Promote, lerp, "x1 + x3 * (x2 - x1)."},
    {"addcmul", 4, Promote, addcmul, "x1 + x2 * x3 * x4."},
    {"add_alpha", 3, Promote, add_alpha, "x1 + x2 * x3."},
    {"sub_alpha", 3, Promote, sub_alpha, "x1 - x2 * x3."},
    {"threshold", 3, Custom, threshold, "x3 where x1 <= x2, else x1; has x1's type."},
});
#undef FUSEWRIGHT_ROW

DType working_type(ElementwiseOp::Rule rule, const Values& operands) {
  if (rule == Logical) return DType::Bool;
  const DType type = compute_type(common_type(operands));
  return rule == Float && !is_inexact(type) ? DType::Float32 : type;
}

}  // namespace

DType common_type(const Values& operands, Promotion policy) {
  std::array<DType, 3> tiers = {DType::Bool, DType::Bool, DType::Bool};
  for (const Value& operand : operands) {
    DType& type = tiers.at(tier(operand));
    type = promote_types(type, real_type(operand.dtype));
  }
  const bool has_tensor = !std::ranges::all_of(operands, &Value::is_scalar);
  if (policy == Promotion::PyTorch && has_tensor && is_floating(tiers[0])) tiers[0] = DType::Float32;
  DType result = tiers[2];
  for (const DType lower : {tiers[1], tiers[0]}) {
    if (category(lower) > category(result)) result = lower;
  }
  return std::ranges::any_of(operands, is_complex, &Value::dtype) ? complex_type(result) : result;
}

Value as_floating(Fusion& fusion, const Value& x) {
  return is_floating(x.dtype) ? x : fusion.cast(x, DType::Float32);
}

std::span<const ElementwiseOp> elementwise_table() { return kTable; }

Value ElementwiseOp::apply(Fusion& fusion, const Values& operands) const {
  const Fusion::Scope scope(fusion, name);
  if (length(operands) != arity) {
    fusion.reject(ErrorKind::Type, "expected ", arity, " arguments, but got ", operands.size());
  }
  for (size_t k = 0; k < operands.size(); ++k) fusion.check_numeric(operands[k], text("argument ", k));
  if (rule == Custom) return body(fusion, operands);
  const DType type = working_type(rule, operands);
  Values promoted;
  for (const Value& operand : operands) promoted.push_back(fusion.cast(operand, type));
  const Value result = body(fusion, promoted);
  return rule == Keep && is_narrow_float(operands[0].dtype) ? fusion.cast(result, operands[0].dtype) : result;
}

Value apply(Fusion& fusion, std::string_view name, const Values& operands) {
  const auto* row = std::ranges::find(kTable, name, &ElementwiseOp::name);
  if (row == kTable.end()) fail(ErrorKind::Value, name, ": no elementwise operation has this name");
  return row->apply(fusion, operands);
}

Value clamp(Fusion& fusion, const Value& x, const std::optional<Value>& low,
            const std::optional<Value>& high) {
  const Fusion::Scope scope(fusion, "clamp");
  fusion.check_numeric(x, "arg");
  // A bound outside a small integer type must not wrap into it.
  const DType type = is_floating(x.dtype) || x.dtype == DType::UInt64 ? compute_type(x.dtype) : DType::Int64;
  Value result = fusion.cast(x, type);
  if (low) fusion.check_numeric(*low, "min_val");
  if (high) fusion.check_numeric(*high, "max_val");
  const bool may_wrap = low && type == DType::UInt64 && low->dtype != type;
  if (low)
    result = fusion.map(Op::Max,
                        {result, fusion.cast(may_wrap ? fusion.map(Op::Max, {*low, false}) : *low, type)});
  if (high) result = fusion.map(Op::Min, {result, fusion.cast(*high, type)});
  return fusion.cast(result, x.dtype);
}

}  // namespace fusewright::ops
