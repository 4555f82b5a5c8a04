#include "codegen/lowering/registers.h"

#include "codegen/lowering/collectives.h"
#include "ir/support/error.h"
#include "scheduler/tiling/pass_groups.h"

namespace fusewright {
namespace {

constexpr int kWordsPerRandomBlock = 4;

}  // namespace

std::vector<Part> Registers::parts(DimSet dims) const {
  if (tile_.peels && contains(dims, 0)) return {Part::Body, Part::Ends};
  return {Part::Body};
}

std::string Registers::new_name(std::string_view stem) { return text(stem, names_++); }

Register& Registers::at(InstructionId id, Part part) {
  return registers_.at({id, contains(value(id).dims, 0) ? part : Part::Body});
}

Index Registers::tiled_index(const Instruction& value, Part part) const {
  Index index = coordinates_.vectors().tiled(value.index, part);
  // Rounding down keeps the sign, and may free a test of its lanes.
  for (int d = 0; value.kind == InstructionKind::Test && d < domain_.rank(); ++d) {
    const Index coarse = index / tile_.splits[d].vector;
    if (index.uses(element_variable(d)) && !coarse.uses(element_variable(d))) index = coarse;
  }
  return index;
}

Levels Registers::operand_levels(const Instruction& value, Part part) {
  Levels levels = 0;
  for (const InstructionId operand : value.operands) {
    if (!is_immediate(domain_.values[operand], tile_.serial)) levels |= at(operand, part).nest.levels;
  }
  return levels;
}

AccessForm Registers::form_of(InstructionId access, Part part) {
  const Instruction& own = value(access);
  AccessForm form = coordinates_.vectors().form(own, part);
  if (own.kind == InstructionKind::Load && (operand_levels(own, part) & lane_level(form.dim)) != 0) {
    form = {.offset = tiled_index(own, part), .alignment = size_of(own.dtype)};
  }
  return form;
}

Register& Registers::define(InstructionId id, Part part) {
  const Instruction& own = value(id);
  const bool is_load = own.kind == InstructionKind::Load;
  Register held{new_name(is_load ? "x" : "t"),
                {operand_levels(own, part) | Coordinates::levels_of(tiled_index(own, part)), part}};
  // An idle thread must neither fail an assertion, nor read what another overwrites.
  if (own.kind == InstructionKind::Checked || (is_load && domain_.tensors[own.tensor].written))
    held.nest.levels |= coordinates_.nest_over(own.dims, part).levels & kAllSlots;
  if (is_load) {
    held.is_array = held.is_packed = true;
    held.vector_dim = form_of(id, part).dim;
  }
  return registers_[{id, part}] = std::move(held);
}

Register& Registers::define_array(InstructionId id, std::string_view stem) {
  return registers_[{id, Part::Body}] = {new_name(stem), coordinates_.nest_over(value(id).dims, Part::Body),
                                         true};
}

std::string Registers::place(const Register& held) const {
  return held.is_array ? text(held.name, '[', coordinates_.element(held.array_nest()), ']') : held.name;
}

std::string Registers::read(InstructionId id, Part part) {
  const Instruction& own = value(id);
  if (own.kind == InstructionKind::Parameter) {
    const std::string& name = parameters_.tensor(own.tensor);
    return is_narrow_float(own.dtype) ? text("widen(", name, ')') : name;
  }
  if (is_immediate(own, tile_.serial)) return parameters_.constant(own);
  const Register& held = at(id, part);
  if (!held.is_packed) return place(held);
  return text("get(", place(held), ", ", held.vector_dim < 0 ? "0" : Coordinates::lane(held.vector_dim), ')');
}

std::string Registers::print(const Index& tiled, Part part) {
  return coordinates_.print(tiled, [&](InstructionId id) { return read(id, part); });
}

std::string Registers::random_bits(const Instruction& value, Part part) {
  const Index position = tiled_index(value, part);
  return text("random_word(", read(value.operands[0], part), ", ", read(value.operands[1], part), ", ",
              print(position / kWordsPerRandomBlock, part), ", ",
              print(position % kWordsPerRandomBlock, part), ')');
}

std::string Registers::is_real(InstructionId id, Part part) {
  const InstructionId guard = value(id).guard;
  return all_of({coordinates_.in_range(at(id, part).nest), guard == kNoInstruction ? "" : read(guard, part)});
}

std::string Registers::checked(InstructionId id, Part part) {
  const Instruction& own = value(id);
  return text("checked_index<", parameters_.index_type(), ">(", read(own.operands[0], part), ", ",
              parameters_.size("limit", own.limit), ", ", all_of({parameters_.asserts(), is_real(id, part)}),
              ", \"", failure_of(domain_.graph[own.checker]), "\")");
}

std::string Registers::table_stride(InstructionId table) {
  const Node& input = domain_.graph[domain_.graph.inputs[value(table).tensor]];
  const int64_t stride = input.shape[0] == 1 ? 1 : input.as<Input>().strides[0];
  return stride == 1 ? parameters_.index_type() + "(1)" : parameters_.size("stride", stride);
}

std::string Registers::searched(const Instruction& value, Part part) {
  return text("count_splits(", read(value.operands[0], part), ", ", table_stride(value.operands[0]), ", ",
              print(tiled_index(value, part), part), ", ", read(value.operands[1], part), ", ",
              read(value.operands[2], part), ')');
}

std::string Registers::folded(InstructionId id, Part part) {
  const Instruction& own = value(id);
  const std::string condition = is_real(id, part);
  const std::string end = read(own.operands[2], part);
  return text("fold<", functor(own.op), ", ", parameters_.index_type(), ">(", read(own.operands[0], part),
              " + (", print(tiled_index(own, part), part), "), ", table_stride(own.operands[0]), ", ",
              read(own.operands[1], part), ", ",
              condition.empty() ? end : text(condition, " ? ", end, " : 0"), ", ",
              literal(identity_of(own.op, own.dtype), own.dtype), ')');
}

std::string Registers::compute(InstructionId id, Part part) {
  const Instruction& own = value(id);
  const auto call = [&](const std::string& helper, int arity) {
    std::vector<std::string> arguments(arity);
    for (int k = 0; k < arity; ++k) arguments[k] = read(own.operands[k], part);
    return text(helper, '(', join(arguments), ')');
  };
  switch (own.kind) {
    case InstructionKind::Position: return print(tiled_index(own, part), part);
    case InstructionKind::Test: return print(tiled_index(own, part), part) + " < 0";
    case InstructionKind::Checked: return checked(id, part);
    case InstructionKind::Search: return searched(own, part);
    case InstructionKind::Fold: return folded(id, part);
    case InstructionKind::Random: return random_bits(own, part);
    case InstructionKind::Map: return call(text("op_", info(own.op).name), info(own.op).arity);
    case InstructionKind::Cast:
      return call(text(is_narrow_float(own.dtype) ? "round_to<" : "convert<", memory_type(own.dtype), '>'),
                  1);
    case InstructionKind::Reinterpret: return call(text("reinterpret<", memory_type(own.dtype), '>'), 1);
    case InstructionKind::Exponential: return call("exp_of_nonpositive", 1);
    default: fail(ErrorKind::Internal, "internal error: value ", id, " has no expression");
  }
}

}  // namespace fusewright
