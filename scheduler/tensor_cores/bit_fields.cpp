#include "scheduler/tensor_cores/bit_fields.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace fusewright {
namespace {

constexpr int kWordBits = 32;
constexpr double kLargestConstant = 1e9;

// The operand's value, if it is a whole number that is the same at all sizes.
std::optional<int64_t> whole_number(const Instruction& value) {
  if (value.kind != InstructionKind::Constant || value.from_sizes) return std::nullopt;
  const double number = value.constant.as_real();
  if (!(std::abs(number) < kLargestConstant) || number != std::trunc(number)) return std::nullopt;
  return static_cast<int64_t>(number);
}

// The exponent, if the number is a power of two, and else -1.
int exponent_of(int64_t number) {
  const auto bits = static_cast<uint64_t>(number);
  return number > 0 && std::has_single_bit(bits) ? std::countr_zero(bits) : -1;
}

std::optional<BitField> low_bits(BitField field, int count) {
  if (count <= 0 || field.addend != 0 || (field.is_signed && count > field.width)) return std::nullopt;
  field.width = std::min(field.width, count);
  field.is_signed = false;
  return field;
}

std::optional<BitField> shifted_right(BitField field, int64_t count) {
  if (count < 0 || count >= field.width || field.addend != 0) return std::nullopt;
  field.first += static_cast<int>(count);
  field.width -= static_cast<int>(count);
  return field;
}

// `(x << up) >> down`, the usual way to extend a field's sign.
std::optional<BitField> shifted_both_ways(const BitField& field, int64_t up, int64_t down, DType type) {
  const int64_t kept = info(type).bits - up;
  if (up < 0 || kept > field.width) return std::nullopt;
  std::optional<BitField> low = low_bits(field, static_cast<int>(kept));
  if (low) low->is_signed = info(type).category == TypeCategory::Signed;
  return low ? shifted_right(*low, down - up) : std::nullopt;
}

std::optional<BitField> mapped(BitField field, const Instruction& value, int64_t number) {
  if (value.op == Op::Add || value.op == Op::Sub) {
    field.addend += value.op == Op::Add ? number : -number;
    return field;
  }
  if (!is_integer(value.dtype)) return std::nullopt;
  switch (value.op) {
    case Op::BitAnd: return low_bits(field, exponent_of(number + 1));
    case Op::Remainder: return low_bits(field, exponent_of(number));
    case Op::ShiftRight: return shifted_right(field, number);
    case Op::FloorDiv: return shifted_right(field, exponent_of(number));
    default: return std::nullopt;
  }
}

std::optional<BitField> before_rounding(const InstructionBuilder& values, InstructionId id,
                                        const BitFields& fields) {
  const Instruction& value = values[id];
  if (value.kind == InstructionKind::Load && is_integer(value.dtype) && info(value.dtype).bits <= kWordBits)
    return BitField{id, 0, info(value.dtype).bits, info(value.dtype).category == TypeCategory::Signed};
  if (value.kind == InstructionKind::Cast) return fields[value.operands[0]];
  if (value.kind != InstructionKind::Map || value.operands.size() != 2) return std::nullopt;
  const std::optional<int64_t> number = whole_number(values[value.operands[1]]);
  if (!number) return std::nullopt;
  if (const std::optional<BitField>& field = fields[value.operands[0]]) return mapped(*field, value, *number);
  const Instruction& inner = values[value.operands[0]];
  if (value.op != Op::ShiftRight || inner.kind != InstructionKind::Map || inner.op != Op::ShiftLeft)
    return std::nullopt;
  const std::optional<BitField>& field = fields[inner.operands[0]];
  const std::optional<int64_t> up = whole_number(values[inner.operands[1]]);
  return field && up ? shifted_both_ways(*field, *up, *number, value.dtype) : std::nullopt;
}

}  // namespace

bool BitField::fits(DType type) const {
  if (is_integer(type)) return min() >= lowest(type).as_integer() && max() <= highest(type).as_integer();
  const int digits = type == DType::BFloat16 ? 8 : type == DType::Float16 ? 11 : 24;
  return is_floating(type) && size_of(type) > 1 && std::max(-min(), max()) <= int64_t{1} << digits;
}

std::optional<BitField> find_bit_field(const InstructionBuilder& values, InstructionId id,
                                       const BitFields& fields) {
  const std::optional<BitField> field = before_rounding(values, id, fields);
  return field && field->fits(values[id].dtype) ? field : std::nullopt;
}

}  // namespace fusewright
