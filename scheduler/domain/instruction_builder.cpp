#include "scheduler/domain/instruction_builder.h"

#include <algorithm>
#include <array>

namespace fusewright {

InstructionId InstructionBuilder::add(Instruction instruction) {
  const auto need = [&](InstructionId id) {
    if (id != kNoInstruction && std::ranges::count(instruction.operands, id) == 0)
      instruction.operands.push_back(id);
  };
  for (const InstructionId id : {instruction.guard, instruction.statistic, instruction.count}) need(id);
  instruction.index.for_each_variable([&](const Atom& atom) {
    if (atom.variable >= kDataVariable) need(atom.variable - kDataVariable);
  });
  size_t hash =
      mix_hash(mix_hash(static_cast<size_t>(instruction.op), instruction.index.hash()), instruction.tensor);
  for (const InstructionId operand : instruction.operands) hash = mix_hash(hash, operand);
  const InstructionId id = interned_.find_or_add(
      hash, size(), [&](InstructionId other) { return instructions_[other] == instruction; });
  if (id == size()) instructions_.push_back(std::move(instruction));
  return id;
}

InstructionId InstructionBuilder::add_narrowed(Instruction instruction, std::optional<Range> range) {
  if (!range || range->min <= INT32_MIN || range->max >= INT32_MAX) return add(std::move(instruction));
  instruction.dtype = DType::Int32;
  instruction.is_narrowed = true;
  const InstructionId id = add(std::move(instruction));
  ranges_.emplace(id, *range);
  return id;
}

InstructionId InstructionBuilder::constant(Scalar number, DType type, bool from_sizes) {
  Instruction instruction{.dtype = type, .constant = number.converted(type), .from_sizes = from_sizes};
  if (type != DType::Int64) return add(std::move(instruction));
  return add_narrowed(std::move(instruction), Range{number.as_integer(), number.as_integer()});
}

InstructionId InstructionBuilder::position(const Index& index) {
  return add_narrowed({.kind = InstructionKind::Position, .dtype = DType::Int64, .index = index},
                      Range{index.min(), index.max()});
}

std::optional<InstructionBuilder::Range> InstructionBuilder::range_of(
    Op op, const std::vector<InstructionId>& operands) const {
  const auto first = ranges_.find(operands[op == Op::Where ? 1 : 0]);
  const auto last = ranges_.find(operands.back());
  if (first == ranges_.end() || last == ranges_.end()) return std::nullopt;
  const Range a = first->second;
  const Range b = last->second;
  const int64_t size = std::max(-a.min, a.max);
  switch (op) {
    case Op::Add: return Range{a.min + b.min, a.max + b.max};
    case Op::Sub: return Range{a.min - b.max, a.max - b.min};
    case Op::Mul: {
      const int64_t product = size * std::max(-b.min, b.max);
      return Range{-product, product};
    }
    case Op::Neg:
    case Op::Abs:
    case Op::Div:
    case Op::FloorDiv:
    case Op::Fmod: return Range{-size, size};
    case Op::Remainder: return Range{std::min<int64_t>(b.min, 0), std::max<int64_t>(b.max, 0)};
    case Op::Min:
    case Op::Max:
    case Op::Where: return Range{std::min(a.min, b.min), std::max(a.max, b.max)};
    default: return info(op).rule == TypeRule::Predicate ? std::optional(Range{0, 1}) : std::nullopt;
  }
}

InstructionId InstructionBuilder::map(Op op, std::vector<InstructionId> operands) {
  const std::optional<Range> range = range_of(op, operands);
  if (!range || range->min <= INT32_MIN || range->max >= INT32_MAX) {
    for (InstructionId& operand : operands) {
      if (ranges_.contains(operand)) operand = convert(operand, DType::Int64);
    }
  }
  const DType type = result_type(op, compute_type(instructions_[operands.back()].dtype));
  return add_narrowed(
      {.kind = InstructionKind::Map, .dtype = type, .operands = std::move(operands), .op = op},
      type == DType::Int32 ? range : std::nullopt);
}

InstructionId InstructionBuilder::clamp_magnitude(InstructionId value, double bound) {
  return add({.kind = InstructionKind::ClampMagnitude, .operands = {value}, .constant = Scalar::real(bound)});
}

InstructionId InstructionBuilder::convert(InstructionId value, DType type) {
  const Instruction& source = instructions_[value];
  if (compute_type(source.dtype) == compute_type(type)) return value;
  if (source.kind == InstructionKind::Constant) {
    return add({.dtype = type, .constant = source.constant.converted(type), .from_sizes = source.from_sizes});
  }
  return add({.kind = InstructionKind::Cast, .dtype = type, .operands = {value}});
}

bool InstructionBuilder::is_exact_in(InstructionId value, DType type) const {
  constexpr std::array kKeepMagnitudes = {Op::Abs, Op::Neg, Op::Min, Op::Max, Op::Where};
  constexpr size_t kMaxVisited = 16;
  std::vector<InstructionId> sources = {value};
  for (size_t k = 0; k < sources.size(); ++k) {
    const Instruction& source = instructions_[sources[k]];
    if (source.dtype == type) continue;
    if (source.dtype != DType::Float32 || k >= kMaxVisited) return false;
    if (source.kind == InstructionKind::Constant && !source.from_sizes && source.constant.as_real() == 0)
      continue;
    if (source.kind != InstructionKind::Map || std::ranges::count(kKeepMagnitudes, source.op) == 0)
      return false;
    sources.insert(sources.end(), source.operands.begin() + (source.op == Op::Where ? 1 : 0),
                   source.operands.end());
  }
  return true;
}

InstructionId InstructionBuilder::cast(InstructionId value, DType type) {
  const bool rounds = is_narrow_float(type) && !is_exact_in(value, type);
  const bool wraps = type == DType::Int32 && ranges_.contains(value);
  if (!rounds && !wraps) return convert(value, type);
  return add({.kind = InstructionKind::Cast, .dtype = type, .operands = {value}});
}

}  // namespace fusewright
