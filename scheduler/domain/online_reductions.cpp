#include "scheduler/domain/online_reductions.h"

#include <utility>

namespace fusewright {
namespace {

// Emits a combiner's arithmetic. It bypasses InstructionBuilder::map, which would widen an int32 position.
class InstructionArithmetic final : public Arithmetic {
 public:
  explicit InstructionArithmetic(InstructionBuilder& builder) : builder_(builder) {}

  DType dtype(Id value) const override { return compute_type(builder_[value].dtype); }
  Id constant_like(Id model, Scalar value) override {
    return builder_.add({.dtype = dtype(model), .constant = value.converted(dtype(model))});
  }
  Id map(Op op, std::vector<Id> operands) override {
    const DType type = result_type(op, dtype(operands.back()));
    return builder_.add(
        {.kind = InstructionKind::Map, .dtype = type, .operands = std::move(operands), .op = op});
  }
  Id exp_of_nonpositive(Id x) override {
    return builder_.add({.kind = InstructionKind::ExpOfNonpositive, .dtype = dtype(x), .operands = {x}});
  }

 private:
  InstructionBuilder& builder_;
};

}  // namespace

std::array<InstructionId, 3> lower_online_reduction(InstructionBuilder& builder, const Reduce& how,
                                                    InstructionId first, std::vector<InstructionId> operands,
                                                    const Index& position, int64_t count) {
  const Combiner& combiner = how.combiner();
  InstructionArithmetic arithmetic(builder);
  Instruction second = builder[first];
  InstructionId counted = kNoInstruction;
  InstructionId divisor = kNoInstruction;
  if (combiner.needs_count) {
    second.count = builder.add({.kind = InstructionKind::Count,
                                .dtype = count < INT32_MAX ? DType::Int32 : DType::Int64,
                                .op = Op::Add,
                                .constant = Scalar::integer(count),
                                .from_sizes = true,
                                .partial = second.partial,
                                .root = second.root});
    counted = builder.cast(second.count, second.dtype);
    divisor = builder.map(Op::Max, {counted, builder.constant(Scalar::integer(1), second.dtype)});
  }
  second.op = *combiner.combine_second;
  second.statistic = combiner.statistic(arithmetic, first, divisor);
  second.operands = combiner.lift(
      arithmetic, {.operands = std::move(operands),
                   .position = combiner.finds_position ? builder.position(position) : kNoInstruction,
                   .statistic = second.statistic,
                   .rate = how.rate});
  second.sums_products = second.operands.size() == 2;
  second.dtype = arithmetic.dtype(second.operands[0]);
  InstructionId result = builder.add(second);
  if (how.finishes && !second.partial) result = combiner.finish(arithmetic, first, result);
  return {first, builder.convert(result, combiner.second_type(second.dtype)), counted};
}

}  // namespace fusewright
