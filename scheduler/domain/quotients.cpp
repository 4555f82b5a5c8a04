#include "scheduler/domain/quotients.h"

#include <algorithm>

namespace fusewright {
namespace {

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

const Node* find_division_by_reduction(const Graph& graph, const Node& node) {
  if (!node.is<Cast>() || node.dtype != DType::BFloat16) return nullptr;
  const Node& division = graph[node.operands[0]];
  if (!division.is<Map>() || division.as<Map>().op != Op::Div || division.dtype != DType::Float32)
    return nullptr;
  return is_broadcast_reduction(graph, graph[division.operands[1]]) ? &division : nullptr;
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

}  // namespace fusewright
