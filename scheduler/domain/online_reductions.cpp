#include "scheduler/domain/online_reductions.h"

#include <limits>

namespace fusewright {

InstructionId sum_of_exponentials(InstructionBuilder& builder, Instruction sum) {
  const InstructionId max = sum.pivot;
  const DType type = sum.dtype;
  const auto real = [&](double number) { return builder.constant(Scalar::real(number), type); };
  // While the running max is -inf, subtract a finite number, or a masked prefix would turn the sum into NaN.
  const double least =
      type == DType::Float32 ? std::numeric_limits<float>::lowest() : std::numeric_limits<double>::lowest();
  sum.pivot = builder.map(Op::Max, {max, real(least)});
  const InstructionId deviation = builder.map(Op::Sub, {sum.operands[0], sum.pivot});
  sum.operands = {
      builder.add({.kind = InstructionKind::Exponential, .dtype = type, .operands = {deviation}})};
  const InstructionId total = builder.add(sum);
  if (sum.partial) return total;
  const InstructionId is_masked = builder.map(Op::Eq, {max, builder.constant(lowest(type), type)});
  return builder.map(Op::Where, {is_masked, real(std::numeric_limits<double>::quiet_NaN()), total});
}

std::pair<InstructionId, InstructionId> sum_of_squares(InstructionBuilder& builder, Instruction sum,
                                                       int64_t elements) {
  sum.count = builder.add({.kind = InstructionKind::Count,
                           .dtype = elements < INT32_MAX ? DType::Int32 : DType::Int64,
                           .op = Op::Add,
                           .constant = Scalar::integer(elements),
                           .from_sizes = true,
                           .partial = sum.partial,
                           .root = sum.root});
  const InstructionId count = builder.cast(sum.count, sum.dtype);
  const InstructionId divisor =
      builder.map(Op::Max, {count, builder.constant(Scalar::integer(1), sum.dtype)});
  sum.pivot = builder.map(Op::Div, {sum.pivot, divisor});
  const InstructionId deviation = builder.map(Op::Sub, {sum.operands[0], sum.pivot});
  sum.operands = {deviation, deviation};
  sum.sums_products = true;
  return {builder.add(sum), count};
}

InstructionId first_position(InstructionBuilder& builder, Instruction first, const Index& position) {
  const InstructionId value = first.operands[0];
  InstructionId hit = builder.map(Op::Eq, {value, first.pivot});
  if (is_floating(first.dtype)) hit = builder.map(Op::BitOr, {hit, builder.map(Op::Ne, {value, value})});
  const InstructionId here = builder.position(position);
  first.dtype = builder[here].dtype;
  const InstructionId nowhere = builder.add({.dtype = first.dtype, .constant = highest(first.dtype)});
  first.operands = {builder.add({.kind = InstructionKind::Map,
                                 .dtype = first.dtype,
                                 .operands = {hit, here, nowhere},
                                 .op = Op::Where})};
  return builder.convert(builder.add(first), DType::Int64);
}

}  // namespace fusewright
