// Lookups in the table of elementwise operations, and their type rules.
#include "ir/ops.h"

#include <array>

#include "ir/support/error.h"

namespace fusewright {
namespace {

constexpr std::array kOps = {
#define FUSEWRIGHT_ROW(id, name, arity, rule, instructions, ...) \
  OpInfo{#name, arity, TypeRule::rule, instructions},
    FUSEWRIGHT_OPS(FUSEWRIGHT_ROW)
#undef FUSEWRIGHT_ROW
};

}  // namespace

const OpInfo& info(Op op) { return kOps.at(static_cast<size_t>(op)); }

std::optional<Op> find_op(std::string_view name) {
  for (size_t row = 0; row < kOps.size(); ++row) {
    if (kOps.at(row).name == name) return static_cast<Op>(row);
  }
  return std::nullopt;
}

bool accepts(Op op, DType operand_type) {
  if (is_narrow_float(operand_type) || operand_type == DType::Object) return false;
  switch (info(op).rule) {
    case TypeRule::Number: return operand_type != DType::Bool;
    case TypeRule::Floating: return is_inexact(operand_type);
    case TypeRule::Parts: return is_floating(operand_type);
    case TypeRule::Complex: return is_complex(operand_type);
    case TypeRule::Bits: return !is_inexact(operand_type);
    case TypeRule::Integer: return is_integer(operand_type);
    default: return true;
  }
}

DType result_type(Op op, DType operand_type) {
  if (op == Op::MakeComplex) return complex_type(operand_type);
  if (op == Op::Abs || info(op).rule == TypeRule::Complex) return real_type(operand_type);
  return info(op).rule == TypeRule::Predicate ? DType::Bool : operand_type;
}

Scalar identity_of(Op op, DType type) {
  switch (op) {
    case Op::Add: return Scalar::integer(0).converted(type);
    case Op::Mul: return Scalar::integer(1).converted(type);
    case Op::Min: return highest(type);
    case Op::Max:
    case Op::LogAddExp: return lowest(type);
    default: fail(ErrorKind::Internal, "internal error: ", info(op).name, " has no identity");
  }
}

}  // namespace fusewright
