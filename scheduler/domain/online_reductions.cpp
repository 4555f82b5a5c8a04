#include "scheduler/domain/online_reductions.h"

#include <limits>

namespace fusewright {

InstructionId sum_of_exponentials(InstructionBuilder& list, Instruction sum) {
  const InstructionId max = sum.pivot;
  const DType type = sum.dtype;
  const auto real = [&](double number) { return list.constant(Scalar::real(number), type); };
  // While the max is -inf, a finite pivot keeps a masked prefix from turning the sum into NaN.
  const double least =
      type == DType::Float32 ? std::numeric_limits<float>::lowest() : std::numeric_limits<double>::lowest();
  sum.pivot = list.map(Op::Max, {max, real(least)});
  const InstructionId deviation = list.map(Op::Sub, {sum.operands[0], sum.pivot});
  sum.operands = {list.add({.kind = InstructionKind::Exponential, .dtype = type, .operands = {deviation}})};
  const InstructionId total = list.add(sum);
  if (sum.partial) return total;
  const InstructionId is_masked = list.map(Op::Eq, {max, list.constant(lowest(type), type)});
  return list.map(Op::Where, {is_masked, real(std::numeric_limits<double>::quiet_NaN()), total});
}

std::pair<InstructionId, InstructionId> sum_of_squares(InstructionBuilder& list, Instruction sum,
                                                       int64_t elements) {
  sum.count = list.add({.kind = InstructionKind::Count,
                        .dtype = elements < INT32_MAX ? DType::Int32 : DType::Int64,
                        .op = Op::Add,
                        .constant = Scalar::integer(elements),
                        .from_sizes = true,
                        .partial = sum.partial,
                        .root = sum.root});
  const InstructionId count = list.cast(sum.count, sum.dtype);
  const InstructionId divisor = list.map(Op::Max, {count, list.constant(Scalar::integer(1), sum.dtype)});
  sum.pivot = list.map(Op::Div, {sum.pivot, divisor});
  const InstructionId deviation = list.map(Op::Sub, {sum.operands[0], sum.pivot});
  sum.operands = {deviation, deviation};
  sum.sums_products = true;
  return {list.add(sum), count};
}

InstructionId first_position(InstructionBuilder& list, Instruction first, const Index& position) {
  const InstructionId value = first.operands[0];
  InstructionId hit = list.map(Op::Eq, {value, first.pivot});
  if (is_floating(first.dtype)) hit = list.map(Op::BitOr, {hit, list.map(Op::Ne, {value, value})});
  const InstructionId here = list.position(position);
  first.dtype = list[here].dtype;
  const InstructionId nowhere = list.add({.dtype = first.dtype, .constant = highest(first.dtype)});
  first.operands = {list.add({.kind = InstructionKind::Map,
                              .dtype = first.dtype,
                              .operands = {hit, here, nowhere},
                              .op = Op::Where})};
  return list.exactly(list.add(first), DType::Int64);
}

}  // namespace fusewright
