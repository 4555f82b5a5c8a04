#include "codegen/lowering/registers.h"

#include "ir/support/error.h"
#include "scheduler/tiling/exchanges.h"
#include "scheduler/tiling/pass_groups.h"

namespace fusewright {
namespace {

constexpr int kWordsPerRandomBlock = 4;

}  // namespace

Expr call_op(Op op, std::vector<Expr> operands) {
  return call(text("op_", info(op).name), std::move(operands));
}

Expr elementwise(const Instruction& value, std::vector<Expr> operands) {
  operands.resize(value.kind == InstructionKind::Map ? info(value.op).arity : 1);
  switch (value.kind) {
    case InstructionKind::Map:
      return is_narrow_float(value.dtype) ? call(text("bf16_", info(value.op).name), std::move(operands))
                                          : call_op(value.op, std::move(operands));
    case InstructionKind::Cast:
      return call(is_narrow_float(value.dtype) ? "round_to" : "convert", {value.dtype}, std::move(operands));
    case InstructionKind::Reinterpret: return call("reinterpret", {value.dtype}, std::move(operands));
    case InstructionKind::ExpOfNonpositive: return call("exp_of_nonpositive", std::move(operands));
    case InstructionKind::ScaledReciprocal: return call("scaled_reciprocal", std::move(operands));
    case InstructionKind::ClampMagnitude:
      return call("clamp_magnitude", {operands[0], literal(value.constant, value.dtype)});
    default: fail(ErrorKind::Internal, "internal error: an instruction has no expression");
  }
}

Expr inlined_value(const Instruction& value, Parameters& parameters) {
  if (value.kind != InstructionKind::Parameter) return parameters.constant(value);
  const Expr& parameter = parameters.tensor(value.tensor);
  return is_narrow_float(value.dtype) ? call("widen", {parameter}) : parameter;
}

Expr checked_index_of(const Domain& domain, const Instruction& value, Parameters& parameters,
                      const Expr& index, const Expr& is_active) {
  const Expr asserts = parameters.asserts() && is_active;
  const Expr limit = parameters.size("limit", value.limit);
  const Expr message = Expr::of(Expr::String{std::string(failure_of(domain.graph[value.failure_node]))});
  return call("checked_index", {parameters.index_type()}, {index, limit, asserts, message});
}

CType functor(Op op) {
  switch (op) {
    case Op::Add: return CType("Add");
    case Op::Mul: return CType("Mul");
    case Op::Min: return CType("Min");
    case Op::Max: return CType("Max");
    case Op::LogAddExp: return CType("LogAddExp");
    default: fail(ErrorKind::Internal, "internal error: nothing combines by ", info(op).name);
  }
}

Expr identity(const Instruction& value) { return literal(identity_of(value.op, value.dtype), value.dtype); }

std::vector<Part> Registers::parts(DimSet dims) const {
  if (tile_.peels && contains(dims, 0)) return {Part::Main, Part::Peeled};
  return {Part::Main};
}

std::string Registers::new_name(std::string_view stem) { return text(stem, names_++); }

Register& Registers::at(InstructionId id, Part part) {
  return registers_.at({id, contains(value(id).dims, 0) ? part : Part::Main});
}

Register& Registers::define(InstructionId id, Part part) {
  const Instruction& own = value(id);
  const bool is_load = own.kind == InstructionKind::Load;
  Register held{var(new_name(is_load ? "x" : "t")), {Coordinates::levels_of(tiled_index(own, part)), part}};
  for (const InstructionId operand : own.operands) {
    if (!is_inlined(value(operand), tile_.serial)) held.nest.levels |= at(operand, part).nest.levels;
  }
  // An out-of-range thread must neither fail an assertion, nor read what another overwrites.
  if (own.kind == InstructionKind::CheckedIndex || (is_load && domain_.tensors[own.tensor].written))
    held.nest.levels |= coordinates_.nest_over(own.dims, part).levels & kAllSlots;
  if (is_load) {
    held.is_array = held.is_packed = true;
    held.vector_dim = form_of(id, part).dim;
  }
  return registers_[{id, part}] = std::move(held);
}

Register& Registers::define_array(InstructionId id, std::string_view stem) {
  return registers_[{id, Part::Main}] = {var(new_name(stem)),
                                         coordinates_.nest_over(value(id).dims, Part::Main), true};
}

Expr Registers::current(const Register& held) const {
  return held.is_array ? held.variable[coordinates_.entry(held.array_nest())] : held.variable;
}

Expr Registers::read(InstructionId id, Part part) {
  const Instruction& own = value(id);
  if (is_inlined(own, tile_.serial)) return inlined_value(own, parameters_);
  const Register& held = at(id, part);
  if (!held.is_packed) return current(held);
  return call("get", {current(held), held.picks != nullptr ? place_in_patch(*held.picks)
                                                           : Coordinates::vector_element(held.vector_dim)});
}

// The current element's position in its patch. Each dimension that only adds to it has a term of its own:
// a multiple of its loop variable if possible, else from a list. The other dimensions share one list.
Expr Registers::place_in_patch(const Patch::Picks& picks) const {
  const std::vector<int>& positions = picks.positions;
  const auto listed = [](const std::vector<int>& numbers, const Expr& which) {
    return call("nth", TemplateArguments(numbers.begin(), numbers.end()), {which});
  };
  Expr sum;
  DimSet entangled = 0;
  std::vector<int> rest = {0};  // the elements that vary only along `entangled`
  for (int d = 0, inner = 1; d < domain_.rank(); ++d) {
    if (!contains(picks.dims, d)) continue;
    const int width = tile_.splits[d].vector;
    const int stride = positions[inner] - positions[0];
    std::vector<int> steps(width);
    bool is_affine = true;
    bool only_adds = true;
    for (int k = 0; k < length(positions); ++k) {
      const int along = k / inner % width;
      const int from_first = along * inner;
      steps[along] = positions[from_first] - positions[0];
      is_affine &= steps[along] == along * stride;
      only_adds &= positions[k] == positions[k - from_first] + steps[along];
    }
    const Expr element = Coordinates::vector_element(d);
    if (only_adds) {
      sum += !is_affine ? listed(steps, element) : stride == 1 ? element : element * stride;
    } else {
      entangled |= dim_bit(d);
      for (int k = 0, count = length(rest) * (width - 1); k < count; ++k) rest.push_back(rest[k] + inner);
    }
    inner *= width;
  }
  for (int& element : rest) element = positions[element];
  Expr first = positions[0] == 0 ? Expr() : Expr(positions[0]);
  if (entangled != 0)
    first =
        listed(rest, coordinates_.entry(coordinates_.nest_over(entangled, Part::Main).only(kAllElements)));
  first += sum;
  return first.or_zero();
}

Expr Registers::exchange(const Instruction& value) {
  const std::optional<ExchangeRoute> route = route_exchange(value, tile_);
  if (!route) fail(ErrorKind::Internal, "internal error: the tile has no route for an exchange");
  const Register& held = at(value.operands[0], Part::Main);
  if (route->level == ExchangeRoute::Level::Lane) return call("shuffle_xor", {current(held), route->mask});
  const int variable =
      route->level == ExchangeRoute::Level::Slot ? slot_variable(route->dim) : element_variable(route->dim);
  return held.is_array ? held.variable[coordinates_.entry(held.nest, {variable, route->mask})]
                       : held.variable;
}

Expr Registers::guard_of(InstructionId id, Part part) {
  return value(id).guard == kNoInstruction ? Expr() : read(value(id).guard, part);
}

Expr Registers::index(const Index& tiled, Part part) {
  return coordinates_.index(tiled, [&](InstructionId id) { return read(id, part); });
}

Expr Registers::table_stride(InstructionId table) {
  const Node& input = domain_.graph[domain_.graph.inputs[value(table).tensor]];
  const int64_t stride = input.shape[0] == 1 ? 1 : input.as<Input>().strides[0];
  return stride == 1 ? cast(parameters_.index_type(), 1) : parameters_.size("stride", stride);
}

Expr Registers::is_active(InstructionId id, Part part) {
  return coordinates_.in_range(at(id, part).nest) && guard_of(id, part);
}

Expr Registers::random_bits(const Instruction& value, Part part) {
  const Index position = tiled_index(value, part);
  const Expr word = index(position % kWordsPerRandomBlock, part);
  const Expr counter = index(position / kWordsPerRandomBlock, part);
  const Expr stream = read(value.operands[1], part);
  return call("random_word", {read(value.operands[0], part), stream, counter, word});
}

Expr Registers::search(const Instruction& value, Part part) {
  const Expr high = read(value.operands[2], part);
  const Expr low = read(value.operands[1], part);
  const Expr position = index(tiled_index(value, part), part);
  const InstructionId table = value.operands[0];
  return call("count_splits", {read(table, part), table_stride(table), position, low, high});
}

// Every lane of a warp must make the call, so an inactive one passes an empty range.
Expr Registers::fold(InstructionId id, Part part) {
  const Instruction& own = value(id);
  const Expr active = is_active(id, part);
  const Expr end = read(own.operands[2], part);
  const Expr first = read(own.operands[1], part);
  const Expr stride = table_stride(own.operands[0]);
  const Expr column = address(read(own.operands[0], part), index(tiled_index(own, part), part));
  return call("fold", {functor(own.op), parameters_.index_type()},
              {column, stride, first, active.empty() ? end : conditional(active, end, 0), identity(own)});
}

Expr Registers::compute(InstructionId id, Part part) {
  const Instruction& own = value(id);
  const auto operands = [&](int count) {
    std::vector<Expr> read_operands(count);
    for (int k = 0; k < count; ++k) read_operands[k] = read(own.operands[k], part);
    return read_operands;
  };
  switch (own.kind) {
    case InstructionKind::Position: return index(tiled_index(own, part), part);
    case InstructionKind::IsNegative: return index(tiled_index(own, part), part) < 0;
    case InstructionKind::CheckedIndex: {
      const Expr active = is_active(id, part);
      return checked_index_of(domain_, own, parameters_, read(own.operands[0], part), active);
    }
    case InstructionKind::Search: return search(own, part);
    case InstructionKind::Fold: return fold(id, part);
    case InstructionKind::Exchange: return exchange(own);
    case InstructionKind::KeptKey: {
      const Register& held = at(own.operands[0], Part::Main);
      return call("kept_key", {value(own.operands[0]).limit, own.limit},
                  {held.variable, coordinates_.entry(held.nest)});
    }
    case InstructionKind::Random: return random_bits(own, part);
    case InstructionKind::Map: return elementwise(own, operands(info(own.op).arity));
    default: return elementwise(own, operands(1));
  }
}

}  // namespace fusewright
