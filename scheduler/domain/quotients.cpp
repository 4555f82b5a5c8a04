#include "scheduler/domain/quotients.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

namespace fusewright {
namespace {

constexpr int64_t kSharedRow = 8;  // in rows of a multiple of this length, each vector has one divisor
// From this many dividends for each divisor, some tile gives a thread several, along whichever axis.
constexpr int64_t kManyDividends = 256;
constexpr int kFractionBits = 23;  // of a float32

// Such a divisor is the same for many of a thread's elements, which amortizes its reciprocal.
bool is_broadcast_reduction(const Graph& graph, const Node& divisor) {
  const auto varies = [&](NodeId id) { return !graph[id].is<Constant>(); };
  const Node* node = &divisor;
  bool is_broadcast = false;
  while (node->is<Cast>() || node->is<View>() || node->is<Map>()) {
    const auto source = std::ranges::find_if(node->operands, varies);
    if (source == node->operands.end()) return false;
    is_broadcast |= graph[*source].elements() < divisor.elements();
    node = &graph[*source];
  }
  return is_broadcast && (node->is<Reduce>() || node->is<Result>());
}

}  // namespace

bool is_division_by_reduction(const Graph& graph, const Node& node) {
  return node.is<Map>() && node.as<Map>().op == Op::Div &&
         is_broadcast_reduction(graph, graph[node.operands[1]]);
}

InstructionId bfloat16_quotient(InstructionBuilder& builder, InstructionId dividend, InstructionId divisor) {
  const auto number = [&](double value) { return builder.constant(Scalar::real(value), DType::Float32); };
  // Scaling both operands keeps the reciprocal of an extreme divisor a normal number.
  const InstructionId size = builder.map(Op::Abs, {divisor});
  const InstructionId is_tiny = builder.map(Op::Lt, {size, number(0x1p-64)});
  const InstructionId is_huge = builder.map(Op::Gt, {size, number(0x1p64)});
  const InstructionId unless_tiny = builder.map(Op::Where, {is_huge, number(0x1p-32), number(1)});
  const InstructionId scale = builder.map(Op::Where, {is_tiny, number(0x1p32), unless_tiny});
  const InstructionId reciprocal = builder.map(Op::Reciprocal, {builder.map(Op::Mul, {divisor, scale})});
  const InstructionId product = builder.map(Op::Mul, {builder.map(Op::Mul, {dividend, scale}), reciprocal});
  return builder.cast(product, DType::BFloat16);
}

bool has_shared_divisor(const Graph& graph, const Node& node) {
  if (!node.is<Map>() || node.as<Map>().op != Op::Div || node.dtype != DType::Float32) return false;
  if (node.rank() == 0) return false;
  const Node* divisor = &graph[node.operands[1]];
  while (divisor->is<Cast>()) divisor = &graph[divisor->operands[0]];
  if (divisor->is<Constant>()) {  // the compiler multiplies by the reciprocal of a power of two itself
    int exponent = 0;
    const auto& constant = divisor->as<Constant>();
    return node.elements() >= kSharedRow &&
           (constant.from_sizes || std::abs(std::frexp(constant.value.as_real(), &exponent)) != 0.5);
  }
  const auto varies = [&](const Index& index) { return index.uses(node.rank() - 1); };
  if (!divisor->is<View>()) return false;
  return graph[divisor->operands[0]].elements() * kManyDividends <= node.elements() ||
         (node.shape.back() % kSharedRow == 0 && std::ranges::none_of(divisor->as<View>().source, varies));
}

InstructionId shared_quotient(InstructionBuilder& builder, InstructionId dividend, InstructionId divisor) {
  const auto field = [&](int exponent) {
    return builder.constant(Scalar::integer(exponent << kFractionBits), DType::Int32);
  };
  const auto with_bits = [&](InstructionId value, DType type) {
    return builder.add({.kind = InstructionKind::Reinterpret, .dtype = type, .operands = {value}});
  };
  // Scale both operands by a power of two, so that the divisor is positive and near 1.
  const InstructionId exponent = builder.map(Op::BitAnd, {with_bits(divisor, DType::Int32), field(255)});
  const InstructionId inverse =
      builder.map(Op::Max, {builder.map(Op::Sub, {field(253), exponent}), field(1)});
  const InstructionId scale = builder.map(Op::Copysign, {with_bits(inverse, DType::Float32), divisor});
  const InstructionId b = builder.map(Op::Mul, {divisor, scale});
  const InstructionId reciprocal =
      builder.add({.kind = InstructionKind::ScaledReciprocal, .dtype = DType::Float32, .operands = {b}});
  const InstructionId a = builder.map(Op::Mul, {dividend, scale});
  // The remainder is taken of finite numbers, since an infinity would make it NaN. An infinite quotient then
  // comes from the correction.
  const auto number = [&](double value) { return builder.constant(Scalar::real(value), DType::Float32); };
  const InstructionId estimate = builder.clamp_magnitude(builder.map(Op::Mul, {a, reciprocal}), FLT_MAX);
  const InstructionId finite_b = builder.map(Op::Min, {b, number(FLT_MAX)});
  const InstructionId excess = builder.map(Op::Fma, {estimate, finite_b, builder.map(Op::Neg, {a})});
  return builder.map(Op::Fma, {builder.map(Op::Neg, {excess}), reciprocal, estimate});
}

}  // namespace fusewright
