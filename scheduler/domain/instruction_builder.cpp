#include "scheduler/domain/instruction_builder.h"

#include <algorithm>
#include <array>

namespace fusewright {

InstructionId InstructionBuilder::add(Instruction value) {
  const auto need = [&](InstructionId id) {
    if (id != kNoInstruction && std::ranges::count(value.operands, id) == 0) value.operands.push_back(id);
  };
  for (const InstructionId id : {value.guard, value.pivot, value.count}) need(id);
  value.index.for_each_variable([&](const Atom& atom) {
    if (atom.variable >= kDataVariable) need(atom.variable - kDataVariable);
  });
  size_t hash = mix_hash(mix_hash(static_cast<size_t>(value.op), value.index.hash()), value.tensor);
  for (const InstructionId operand : value.operands) hash = mix_hash(hash, operand);
  const InstructionId id =
      shared_.find_or_add(hash, size(), [&](InstructionId other) { return values_[other] == value; });
  if (id == size()) values_.push_back(std::move(value));
  return id;
}

InstructionId InstructionBuilder::narrowed(Instruction value, std::optional<Range> range) {
  if (!range || range->least <= INT32_MIN || range->most >= INT32_MAX) return add(std::move(value));
  value.dtype = DType::Int32;
  value.limit = 1;  // keeps it apart from an int32 of the program's own, which wraps
  const InstructionId id = add(std::move(value));
  ranges_.emplace(id, *range);
  return id;
}

InstructionId InstructionBuilder::constant(Scalar number, DType type, bool from_sizes) {
  Instruction value{.dtype = type, .constant = number.converted(type), .from_sizes = from_sizes};
  if (type != DType::Int64) return add(std::move(value));
  return narrowed(std::move(value), Range{number.as_integer(), number.as_integer()});
}

InstructionId InstructionBuilder::position(const Index& index) {
  return narrowed({.kind = InstructionKind::Position, .dtype = DType::Int64, .index = index},
                  Range{index.min(), index.max()});
}

std::optional<InstructionBuilder::Range> InstructionBuilder::range_of(
    Op op, const std::vector<InstructionId>& operands) const {
  const auto first = ranges_.find(operands[op == Op::Where ? 1 : 0]);
  const auto last = ranges_.find(operands.back());
  if (first == ranges_.end() || last == ranges_.end()) return std::nullopt;
  const Range a = first->second;
  const Range b = last->second;
  const int64_t size = std::max(-a.least, a.most);
  switch (op) {
    case Op::Add: return Range{a.least + b.least, a.most + b.most};
    case Op::Sub: return Range{a.least - b.most, a.most - b.least};
    case Op::Mul: {
      const int64_t product = size * std::max(-b.least, b.most);
      return Range{-product, product};
    }
    case Op::Neg:
    case Op::Abs:
    case Op::Div:
    case Op::FloorDiv:
    case Op::Fmod: return Range{-size, size};
    case Op::Remainder: return Range{std::min<int64_t>(b.least, 0), std::max<int64_t>(b.most, 0)};
    case Op::Min:
    case Op::Max:
    case Op::Where: return Range{std::min(a.least, b.least), std::max(a.most, b.most)};
    default: return info(op).rule == TypeRule::Predicate ? std::optional(Range{0, 1}) : std::nullopt;
  }
}

InstructionId InstructionBuilder::map(Op op, std::vector<InstructionId> operands) {
  const std::optional<Range> range = range_of(op, operands);
  if (!range || range->least <= INT32_MIN || range->most >= INT32_MAX) {
    for (InstructionId& operand : operands) {
      if (ranges_.contains(operand)) operand = exactly(operand, DType::Int64);
    }
  }
  const DType type = result_type(op, compute_type(values_[operands.back()].dtype));
  return narrowed({.kind = InstructionKind::Map, .dtype = type, .operands = std::move(operands), .op = op},
                  type == DType::Int32 ? range : std::nullopt);
}

InstructionId InstructionBuilder::exactly(InstructionId value, DType type) {
  const Instruction& own = values_[value];
  if (compute_type(own.dtype) == compute_type(type)) return value;
  if (own.kind == InstructionKind::Constant) {
    return add({.dtype = type, .constant = own.constant.converted(type), .from_sizes = own.from_sizes});
  }
  return add({.kind = InstructionKind::Cast, .dtype = type, .operands = {value}});
}

bool InstructionBuilder::is_exact_in(InstructionId value, DType type) const {
  constexpr std::array kKeepMagnitudes = {Op::Abs, Op::Neg, Op::Min, Op::Max, Op::Where};
  constexpr size_t kMostVisited = 16;
  std::vector<InstructionId> sources = {value};
  for (size_t k = 0; k < sources.size(); ++k) {
    const Instruction& own = values_[sources[k]];
    if (own.dtype == type) continue;
    if (own.dtype != DType::Float32 || k >= kMostVisited) return false;
    if (own.kind == InstructionKind::Constant && !own.from_sizes && own.constant.as_real() == 0) continue;
    if (own.kind != InstructionKind::Map || std::ranges::count(kKeepMagnitudes, own.op) == 0) return false;
    sources.insert(sources.end(), own.operands.begin() + (own.op == Op::Where ? 1 : 0), own.operands.end());
  }
  return true;
}

InstructionId InstructionBuilder::cast(InstructionId value, DType type) {
  const bool rounds = is_narrow_float(type) && !is_exact_in(value, type);
  const bool wraps = type == DType::Int32 && ranges_.contains(value);
  if (!rounds && !wraps) return exactly(value, type);
  return add({.kind = InstructionKind::Cast, .dtype = type, .operands = {value}});
}

}  // namespace fusewright
