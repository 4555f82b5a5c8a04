// The public elementwise operations: promotion, and one row for each name.
#include <algorithm>
#include <array>
#include <limits>

#include "ir/definition/operations.h"

namespace fusewright::ops {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

int category(DType type) { return is_floating(type) ? 2 : static_cast<int>(is_integer(type)); }

int tier(const Value& value) { return value.rank > 0 ? 2 : static_cast<int>(!value.is_scalar()); }

// The smallest type that holds both.
DType join_types(DType a, DType b) {
  if (a > b) std::swap(a, b);
  if (a == DType::UInt8 && b == DType::Int8) return DType::Int16;
  return a != b && is_narrow_float(a) ? compute_type(b) : b;
}

// How an operation chooses the type that it computes in.
enum class Rule : uint8_t {
  Promote,  // the common type; narrow floats become float32, and stay so
  Float,    // likewise, and integers and bools become float32
  Keep,     // the first operand's; narrow floats are widened inside
  Logical,  // bool
  Own,      // the body gets its operands as they came
};

using Body = Value (*)(Fusion&, const Values&);

struct Row {
  std::string_view name;
  int arity;
  Rule rule;
  Body body;
};

template <Op op>
Value primitive(Fusion& fusion, const Values& operands) {
  return fusion.map(op, operands);
}

// Integers are already whole.
template <Op op>
Value rounding(Fusion& fusion, const Values& x) {
  return fusion.map(is_floating(x[0].dtype) ? op : Op::Copy, x);
}

Value frac(Fusion& fusion, const Values& x) {
  return fusion.map(Op::Sub, {x[0], rounding<Op::Trunc>(fusion, x)});
}
Value relu(Fusion& fusion, const Values& x) { return fusion.map(Op::Max, {x[0], 0}); }
Value silu(Fusion& fusion, const Values& x) { return composites::silu(fusion, x[0]); }
Value power(Fusion& fusion, const Values& x) { return composites::power(fusion, x[0], x[1]); }

Value sign(Fusion& fusion, const Values& x) {
  if (x[0].dtype == DType::Bool) return fusion.map(Op::Copy, x);
  const auto holds = [&](Op op) { return fusion.cast(fusion.map(op, {x[0], 0}), x[0].dtype); };
  return fusion.map(Op::Sub, {holds(Op::Gt), holds(Op::Lt)});
}

Value segment_set(Fusion& fusion, const Values& x) {
  return x[0].is_scalar() ? x[0] : fusion.kernel_boundary(x[0]);
}

Value isnan(Fusion& fusion, const Values& x) { return fusion.map(Op::Ne, {x[0], x[0]}); }
Value isposinf(Fusion& fusion, const Values& x) { return fusion.map(Op::Eq, {x[0], kInfinity}); }
Value isneginf(Fusion& fusion, const Values& x) { return fusion.map(Op::Eq, {x[0], -kInfinity}); }
Value isinf(Fusion& fusion, const Values& x) { return isposinf(fusion, {fusion.map(Op::Abs, x)}); }
Value isfinite(Fusion& fusion, const Values& x) {
  return fusion.map(Op::Lt, {fusion.map(Op::Abs, x), kInfinity});
}
Value isreal(Fusion& fusion, const Values& x) { return fusion.map(Op::BitOr, {x[0], true}); }

Value imag(Fusion& fusion, const Values& x) {
  fusion.reject(ErrorKind::Type, "arg must be complex, but has dtype ", name_of(x[0].dtype));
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

// Measured from the nearer end, so that weights 0 and 1 give the ends exactly.
Value lerp(Fusion& fusion, const Values& x) {
  const Value& weight = x[2];
  const Value distance = fusion.map(Op::Sub, {x[1], x[0]});
  if (!is_floating(weight.dtype)) return multiply_add(fusion, weight, distance, x[0]);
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

template <Op op>
Row plain(std::string_view name, Rule rule) {
  return {name, info(op).arity, rule, primitive<op>};
}

const auto kRows = std::to_array<Row>({
    plain<Op::Acos>("acos", Rule::Float),
    plain<Op::Acosh>("acosh", Rule::Float),
    plain<Op::Asin>("asin", Rule::Float),
    plain<Op::Asinh>("asinh", Rule::Float),
    plain<Op::Atan>("atan", Rule::Float),
    plain<Op::Atanh>("atanh", Rule::Float),
    plain<Op::Cos>("cos", Rule::Float),
    plain<Op::Cosh>("cosh", Rule::Float),
    plain<Op::Sin>("sin", Rule::Float),
    plain<Op::Sinh>("sinh", Rule::Float),
    plain<Op::Tan>("tan", Rule::Float),
    plain<Op::Tanh>("tanh", Rule::Float),
    plain<Op::Exp>("exp", Rule::Float),
    plain<Op::Exp2>("exp2", Rule::Float),
    plain<Op::Expm1>("expm1", Rule::Float),
    plain<Op::Log>("log", Rule::Float),
    plain<Op::Log10>("log10", Rule::Float),
    plain<Op::Log1p>("log1p", Rule::Float),
    plain<Op::Log2>("log2", Rule::Float),
    plain<Op::Erf>("erf", Rule::Float),
    plain<Op::Erfc>("erfc", Rule::Float),
    plain<Op::Erfinv>("erfinv", Rule::Float),
    plain<Op::Erfcinv>("erfcinv", Rule::Float),
    plain<Op::Lgamma>("lgamma", Rule::Float),
    plain<Op::Reciprocal>("reciprocal", Rule::Float),
    plain<Op::Rsqrt>("rsqrt", Rule::Float),
    plain<Op::Sqrt>("sqrt", Rule::Float),
    plain<Op::Sigmoid>("sigmoid", Rule::Float),
    plain<Op::Neg>("neg", Rule::Promote),
    plain<Op::Abs>("abs", Rule::Keep),
    {"ceil", 1, Rule::Keep, rounding<Op::Ceil>},
    {"floor", 1, Rule::Keep, rounding<Op::Floor>},
    {"trunc", 1, Rule::Keep, rounding<Op::Trunc>},
    {"round", 1, Rule::Keep, rounding<Op::Round>},
    {"frac", 1, Rule::Keep, frac},
    {"relu", 1, Rule::Keep, relu},
    {"silu", 1, Rule::Keep, silu},
    {"sign", 1, Rule::Keep, sign},
    plain<Op::Copy>("set", Rule::Keep),
    {"segment_set", 1, Rule::Own, segment_set},
    plain<Op::Copy>("real", Rule::Keep),
    {"imag", 1, Rule::Own, imag},
    {"isfinite", 1, Rule::Float, isfinite},
    {"isinf", 1, Rule::Float, isinf},
    {"isnan", 1, Rule::Promote, isnan},
    {"isneginf", 1, Rule::Float, isneginf},
    {"isposinf", 1, Rule::Float, isposinf},
    {"isreal", 1, Rule::Logical, isreal},
    plain<Op::Signbit>("signbit", Rule::Promote),
    plain<Op::BitNot>("logical_not", Rule::Logical),
    plain<Op::BitAnd>("logical_and", Rule::Logical),
    plain<Op::BitOr>("logical_or", Rule::Logical),
    plain<Op::BitNot>("bitwise_not", Rule::Promote),
    plain<Op::BitAnd>("bitwise_and", Rule::Promote),
    plain<Op::BitOr>("bitwise_or", Rule::Promote),
    plain<Op::BitXor>("bitwise_xor", Rule::Promote),
    plain<Op::ShiftLeft>("bitwise_left_shift", Rule::Promote),
    plain<Op::ShiftRight>("bitwise_right_shift", Rule::Promote),
    plain<Op::ShiftRightLogical>("logical_right_shift", Rule::Promote),
    plain<Op::Gcd>("gcd", Rule::Promote),
    plain<Op::Add>("add", Rule::Promote),
    plain<Op::Sub>("sub", Rule::Promote),
    plain<Op::Mul>("mul", Rule::Promote),
    {"pow", 2, Rule::Promote, power},
    plain<Op::Min>("minimum", Rule::Promote),
    plain<Op::Max>("maximum", Rule::Promote),
    plain<Op::Div>("div", Rule::Promote),
    plain<Op::Div>("truediv", Rule::Float),
    plain<Op::Atan2>("atan2", Rule::Float),
    plain<Op::Fmod>("mod", Rule::Promote),
    plain<Op::Fmod>("fmod", Rule::Promote),
    plain<Op::Remainder>("remainder", Rule::Promote),
    plain<Op::Nextafter>("nextafter", Rule::Promote),
    plain<Op::Eq>("eq", Rule::Promote),
    plain<Op::Ne>("ne", Rule::Promote),
    plain<Op::Lt>("lt", Rule::Promote),
    plain<Op::Le>("le", Rule::Promote),
    plain<Op::Gt>("gt", Rule::Promote),
    plain<Op::Ge>("ge", Rule::Promote),
    {"where", 3, Rule::Own, where},
    {"lerp", 3, Rule::Promote, lerp},
    {"addcmul", 4, Rule::Promote, addcmul},
    {"add_alpha", 3, Rule::Promote, add_alpha},
    {"sub_alpha", 3, Rule::Promote, sub_alpha},
    {"threshold", 3, Rule::Own, threshold},
});

DType working_type(Rule rule, const Values& operands) {
  if (rule == Rule::Logical) return DType::Bool;
  const DType type = compute_type(common_type(operands));
  return rule == Rule::Float && !is_floating(type) ? DType::Float32 : type;
}

}  // namespace

DType common_type(const Values& operands) {
  std::array<DType, 3> tiers = {DType::Bool, DType::Bool, DType::Bool};
  for (const Value& operand : operands) {
    DType& type = tiers.at(tier(operand));
    type = join_types(type, operand.dtype);
  }
  DType result = tiers[2];
  for (const DType lower : {tiers[1], tiers[0]}) {
    if (category(lower) > category(result)) result = lower;
  }
  return result;
}

Value apply(Fusion& fusion, std::string_view name, const Values& operands) {
  const Fusion::Scope scope(fusion, name);
  const auto row = std::ranges::find(kRows, name, &Row::name);
  if (row == kRows.end()) fusion.reject(ErrorKind::Value, "no elementwise operation has this name");
  if (length(operands) != row->arity) {
    fusion.reject(ErrorKind::Type, "expected ", row->arity, " arguments, but got ", operands.size());
  }
  for (size_t k = 0; k < operands.size(); ++k) fusion.check_numeric(operands[k], text("argument ", k));
  if (row->rule == Rule::Own) return row->body(fusion, operands);
  const DType type = working_type(row->rule, operands);
  Values promoted;
  for (const Value& operand : operands) promoted.push_back(fusion.cast(operand, type));
  const Value result = row->body(fusion, promoted);
  return row->rule == Rule::Keep ? fusion.cast(result, operands[0].dtype) : result;
}

std::vector<std::string_view> elementwise_names() {
  std::vector<std::string_view> names;
  for (const Row& row : kRows) names.push_back(row.name);
  return names;
}

Value clamp(Fusion& fusion, const Value& x, const std::optional<Value>& low,
            const std::optional<Value>& high) {
  const Fusion::Scope scope(fusion, "clamp");
  fusion.check_numeric(x, "arg");
  // A bound outside a small integer type must not wrap into it.
  const DType type = is_floating(x.dtype) ? compute_type(x.dtype) : DType::Int64;
  Value result = fusion.cast(x, type);
  if (low) fusion.check_numeric(*low, "min_val");
  if (high) fusion.check_numeric(*high, "max_val");
  if (low) result = fusion.map(Op::Max, {result, fusion.cast(*low, type)});
  if (high) result = fusion.map(Op::Min, {result, fusion.cast(*high, type)});
  return fusion.cast(result, x.dtype);
}

}  // namespace fusewright::ops
