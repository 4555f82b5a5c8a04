// Prints and hashes primitives.
#include "ir/definition/primitive.h"

#include "ir/support/text.h"

namespace fusewright {
namespace {

#define FUSEWRIGHT_ROW(id, name) #name,
constexpr std::array kOpcodeNames = {FUSEWRIGHT_PRIMITIVES(FUSEWRIGHT_ROW)};
#undef FUSEWRIGHT_ROW

std::string operand_text(const Value& value) {
  if (!value.is_literal()) return text('%', value.id);
  return value.constant ? text(value.constant->str(), ':', name_of(value.dtype)) : "none";
}

}  // namespace

// Covers the attributes that commonly differ; equality compares the rest.
size_t Primitive::hash() const {
  size_t seed = mix_hash(static_cast<size_t>(opcode), static_cast<size_t>(dtype));
  seed = mix_hash(seed, static_cast<size_t>(attributes.op.value_or(Op::Copy)));
  seed = mix_hash(seed, static_cast<size_t>(attributes.reducer.value_or(Reducer::Sum)));
  for (const int axis : attributes.axes) seed = mix_hash(seed, axis);
  for (const Value& operand : operands) {
    seed = mix_hash(seed, operand.constant ? operand.constant->bits(DType::Float64) : operand.id);
  }
  return seed;
}

std::string Primitive::str() const {
  std::vector<std::string> arguments;
  for (const Value& operand : operands) arguments.push_back(operand_text(operand));
  const auto& [op, reducer, position, axes, name, keep_axes, reverse, last_tie, expanded_too, wrap,
               is_product, stable] = attributes;
  if (op) arguments.push_back(text("op=", info(*op).name));
  if (reducer) arguments.push_back(text("reducer=", combiner_of(*reducer).name));
  if (position) arguments.push_back(text("position=", *position));
  if (!axes.empty()) arguments.push_back(text("axes=[", join(axes), ']'));
  if (!name.empty()) arguments.push_back(text('"', name, '"'));
  if (keep_axes) arguments.emplace_back("keep_axes");
  if (reverse) arguments.emplace_back("reverse");
  if (last_tie) arguments.emplace_back("last_tie");
  if (expanded_too) arguments.emplace_back("expanded_too");
  if (wrap) arguments.emplace_back("wrap");
  if (is_product) arguments.emplace_back("is_product");
  if (stable) arguments.emplace_back("stable");
  const std::string type = dtype == DType::Object ? "" : text(": ", name_of(dtype), " rank ", rank);
  return text(kOpcodeNames.at(static_cast<size_t>(opcode)), '(', join(arguments), ')', type);
}

Values concatenated(Values first, const Values& second, const Values& third) {
  first.insert(first.end(), second.begin(), second.end());
  first.insert(first.end(), third.begin(), third.end());
  return first;
}

}  // namespace fusewright
