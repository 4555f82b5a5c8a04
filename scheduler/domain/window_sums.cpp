#include "scheduler/domain/window_sums.h"

#include <algorithm>
#include <utility>

namespace fusewright {
namespace {

constexpr int64_t kMaxRowsLoadedAtOnce = 3;
constexpr int64_t kTapsPerRow = 8;  // of a window with one axis

// Whether `narrow` is `guard`, or that and further conditions.
bool implies(const InstructionBuilder& builder, InstructionId narrow, InstructionId guard) {
  while (narrow > guard && builder[narrow].op == Op::BitAnd) narrow = builder[narrow].operands[0];
  return narrow == guard;
}

}  // namespace

InstructionId unrolled_sum(InstructionBuilder& builder, const Graph& graph, const WindowSum& sum, Indices at,
                           bool may_stagger, const TapValue& tap_value) {
  const Node& terms = graph[sum.windows];
  Shape sizes;
  for (const int axis : sum.tap_axes) sizes.push_back(terms.shape[axis]);
  const int64_t taps = element_count(sizes);
  const int64_t per_row = sizes.size() > 1 ? sizes.back() : kTapsPerRow;
  const bool is_staggered = may_stagger && ceil_div(taps, per_row) > kMaxRowsLoadedAtOnce;
  InstructionId total = builder.constant({}, terms.dtype);
  for (int64_t first = 0; first < taps; first += per_row) {
    const int64_t end = std::min(first + per_row, taps);
    const int row = is_staggered ? static_cast<int>(first / per_row) + 1 : 0;
    const auto value_of = [&](NodeId id, int64_t tap) {
      const Indices digits = unflatten(tap, sizes);
      for (size_t k = 0; k < digits.size(); ++k) at[sum.tap_axes[k]] = digits[k];
      return builder.convert(tap_value(id, at, std::max(row - 1, 1)), graph[id].dtype);
    };
    const auto apply = [&](Op op, std::vector<InstructionId> operands) {
      return builder.add({.kind = InstructionKind::Map,
                          .dtype = terms.dtype,
                          .operands = std::move(operands),
                          .op = op,
                          .tap_row = row});
    };
    // A mask that is the same for the whole row selects once, after it.
    std::vector<NodeId> row_masks;
    std::vector<NodeId> tap_masks;
    for (const NodeId mask : sum.masks) {
      const InstructionId own = value_of(mask, first);
      bool is_same = true;
      for (int64_t tap = first + 1; tap < end; ++tap) is_same &= value_of(mask, tap) == own;
      (is_same ? row_masks : tap_masks).push_back(mask);
    }
    const InstructionId before_row = total;
    for (int64_t tap = first; tap < end; ++tap) {
      const InstructionId before = total;
      total = apply(Op::Fma, {value_of(sum.windows, tap), value_of(sum.weights, tap), total});
      for (const NodeId mask : tap_masks) total = apply(Op::Where, {value_of(mask, tap), total, before});
    }
    for (const NodeId mask : row_masks) total = apply(Op::Where, {value_of(mask, first), total, before_row});
  }
  return total;
}

MaskedTerm unmasked(InstructionBuilder& builder, InstructionId term) {
  const InstructionId zero = builder.constant({}, builder[term].dtype);
  InstructionId mask = kNoInstruction;
  for (; builder[term].op == Op::Where && builder[term].operands[2] == zero;
       term = builder[term].operands[1]) {
    const InstructionId own = builder[term].operands[0];
    mask = mask == kNoInstruction ? own : builder.map(Op::BitAnd, {mask, own});
  }
  return {term, mask};
}

InstructionId padded_tap(InstructionBuilder& builder, InstructionId inside, InstructionId value,
                         InstructionId fill) {
  const Instruction own = builder[value];
  const Instruction filling = builder[fill];
  const bool fills_zero = filling.kind == InstructionKind::Constant && !filling.from_sizes &&
                          filling.constant.bits(filling.dtype) == 0;
  const bool is_zero_outside = own.kind == InstructionKind::Load
                                   ? own.tap_row > 0 && implies(builder, own.guard, inside)
                                   : own.dtype == DType::Bool && implies(builder, value, inside);
  if (fills_zero && is_zero_outside) return value;
  if (own.op == Op::Where && own.operands[2] == fill && implies(builder, own.operands[0], inside))
    return value;
  if (fills_zero && value == builder.constant(Scalar::integer(1), DType::Bool)) return inside;
  return builder.map(Op::Where, {inside, value, fill});
}

}  // namespace fusewright
