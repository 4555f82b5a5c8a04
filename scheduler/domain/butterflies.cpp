#include "scheduler/domain/butterflies.h"

#include <algorithm>

namespace fusewright {

InstructionId signed_sum(InstructionBuilder& builder, InstructionId condition, InstructionId chosen,
                         InstructionId otherwise) {
  const bool adds_if_true = builder[chosen].op == Op::Add;
  const Instruction sum = builder[adds_if_true ? chosen : otherwise];
  const Instruction difference = builder[adds_if_true ? otherwise : chosen];
  const auto applies = [](const Instruction& value, Op op) {
    return value.kind == InstructionKind::Map && value.op == op && is_floating(value.dtype) &&
           !is_narrow_float(value.dtype);
  };
  if (!applies(sum, Op::Add) || !applies(difference, Op::Sub) ||
      !std::ranges::is_permutation(sum.operands, difference.operands))
    return kNoInstruction;
  const auto sign = [&](bool adds) { return builder.constant(Scalar::real(adds ? 1 : -1), sum.dtype); };
  const InstructionId factor = builder.map(Op::Where, {condition, sign(adds_if_true), sign(!adds_if_true)});
  return builder.map(Op::Fma, {difference.operands[1], factor, difference.operands[0]});
}

}  // namespace fusewright
