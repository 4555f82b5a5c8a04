#include "scheduler/domain/value_lowering.h"

#include <algorithm>
#include <utility>

#include "ir/address.h"
#include "ir/printer.h"
#include "ir/sorts.h"
#include "ir/support/error.h"
#include "scheduler/domain/butterflies.h"
#include "scheduler/domain/quotients.h"

namespace fusewright {
namespace {

// A single cut point never reaches these limits, so they only refuse merges.
constexpr int kMaxInstructions = 2400;
constexpr int kMaxEvaluationsPerNode = 160;
// If the other operands are at most 1/16 of a concatenation, as with padding, this operand's loads are
// guarded only where they could leave their tensor. Unguarded loads can be vectorized.
constexpr int64_t kThinPadding = 16;

// The loop variable b of extent 2 for which `to` is `from` with b replaced by 1 - b, if there is one.
std::optional<Index> flipped_variable(const Indices& from, const Indices& to) {
  const auto [own, other] = std::ranges::mismatch(from, to);
  const Index difference = own == from.end() ? 0 : *other - *own;
  if (difference.terms().size() != 1) return std::nullopt;
  const Atom bit = difference.terms()[0].atom;
  if (!bit.is_variable() || bit.extent != 2 || bit.variable >= kDataVariable) return std::nullopt;
  const auto flipped = [&](const Index& index) {
    return index.substitute(
        [&](const Atom& atom) { return atom == bit ? Index(1) - Index::of(atom) : Index::of(atom); });
  };
  return std::ranges::equal(from, to, {}, flipped) ? std::optional(Index::of(bit)) : std::nullopt;
}

// Whether the indices have a gathered part that may change with the loop variable. The axes of a reduction's
// result are not known here, so it counts as changing.
bool gathers_along(const InstructionBuilder& builder, const Indices& at, int variable) {
  if (std::ranges::none_of(at, depends_on_data)) return false;
  std::vector<bool> varies(builder.size());
  bool is_gathered = false;
  for (InstructionId id = 0; id < builder.size(); ++id) {
    const Instruction& value = builder[id];
    varies[id] = value.root >= 0 || value.index.uses(variable) ||
                 std::ranges::any_of(value.operands, [&](InstructionId operand) { return varies[operand]; });
    is_gathered |= varies[id] &&
                   std::ranges::any_of(at, [&](const Index& each) { return each.uses(kDataVariable + id); });
  }
  return is_gathered;
}

// The number by which a Min or a Max of float32s limits its first operand, if it is fixed.
std::optional<double> limit_of(const Graph& graph, const Node& node, Op op) {
  if (!node.is<Map>() || node.as<Map>().op != op || node.dtype != DType::Float32) return std::nullopt;
  const Node& limit = graph[node.operands[1]];
  if (!limit.is<Constant>() || limit.as<Constant>().from_sizes) return std::nullopt;
  return limit.as<Constant>().value.as_real();
}

// The bound b, if the node and its first operand clamp to [-b, b].
std::optional<double> symmetric_bound(const Graph& graph, const Node& node) {
  if (!node.is<Map>()) return std::nullopt;
  const Node& inner = graph[node.operands[0]];
  const bool ends_in_min = node.as<Map>().op == Op::Min;
  const std::optional<double> high = limit_of(graph, ends_in_min ? node : inner, Op::Min);
  const std::optional<double> low = limit_of(graph, ends_in_min ? inner : node, Op::Max);
  return high && low && *high > 0 && *low == -*high ? high : std::nullopt;
}

}  // namespace

ValueLowering::ValueLowering(const Domain& domain, const LoopAxes& axes, InstructionBuilder& builder,
                             std::vector<Slide>& slides)
    : graph_(domain.graph),
      axes_(axes),
      builder_(builder),
      slides_(slides),
      order_(domain.order),
      is_gpu_(domain.processor == Processor::Gpu),
      evaluations_(graph_.size()),
      results_(graph_.size()) {}

// The segmenter caps a kernel's nodes, and with them the depth of this recursion.
InstructionId ValueLowering::value_at(NodeId id, Indices at, const Guard& guard) {
  for (size_t axis = 0; axis < at.size(); ++axis) {
    if (graph_[id].shape[axis] == 1) at[axis] = 0;
  }
  for (const Evaluation& known : evaluations_[id]) {
    if (known.guard == guard.value && known.at == at) return known.value;
  }
  if (builder_.size() > kMaxInstructions ||
      (length(evaluations_[id]) > kMaxEvaluationsPerNode && !graph_[id].operands.empty())) {
    throw Refused("one kernel would compute the same values at too many indices");
  }
  const InstructionId value = compute(id, at, guard);
  evaluations_[id].push_back({std::move(at), guard.value, value});
  return value;
}

InstructionId ValueLowering::compute(NodeId id, const Indices& at, const Guard& guard) {
  const Node& node = graph_[id];
  const auto operand = [&](int k) { return value_at(node.operands[k], at, guard); };
  if (node.is<Input>()) return load(node, at, guard);
  if (node.is<Constant>()) {
    return builder_.constant(node.as<Constant>().value, node.dtype, node.as<Constant>().from_sizes);
  }
  if (node.is<Iota>()) return builder_.position(at[0]);
  if (node.is<View>()) return view(node, at, guard);
  if (node.is<Store>()) return operand(0);
  if (const std::optional<int> inner = tap_row_ > 0 ? padded_operand(graph_, node) : std::nullopt)
    return pad_taps(node, *inner, at, guard);
  if (node.is<Concat>()) return concatenate(node, at, guard);
  if (const std::optional<WindowSum> sum = as_window_sum(graph_, id); sum && sum->is_unrolled)
    return unroll(*sum, at, guard);
  if (node.is<Gather>()) return gather(node, at, guard);
  if (node.is<Random>()) return random(node, at);
  if (node.is<RowSearch>()) return search(node, at, guard);
  if (node.is<Fold>()) return fold(node, at, guard);
  if (node.is<Segments>()) throw Refused("a segmented reduction is complete only after its kernel ends");
  if (is_running_top_k(node)) throw Refused("a running top-k only stores its keys");
  if (node.is<Result>()) return root_result(node.operands[0], node.as<Result>().position, at);
  if (node.is<Reduce>() || node.is<Scan>() || node.is<Sort>()) return root_result(id, 0, at);
  if (const InstructionId value = is_gpu_ ? in_fewer_instructions(node, at, guard) : kNoInstruction;
      value != kNoInstruction)
    return value;
  std::vector<InstructionId> operands(node.operands.size());
  for (int k = 0; k < length(operands); ++k) operands[k] = operand(k);
  return elementwise(node, operands);
}

// Peepholes: the forms of quotients.h and butterflies.h, one instruction for a symmetric clamp, and one for a
// bfloat16 operation and its rounding. Returns kNoInstruction if none applies.
InstructionId ValueLowering::in_fewer_instructions(const Node& node, const Indices& at, const Guard& guard) {
  const auto operands_of = [&](const Node& binary) {
    return std::array{value_at(binary.operands[0], at, guard), value_at(binary.operands[1], at, guard)};
  };
  if (order_ == Order::Free && has_shared_divisor(graph_, node)) {
    const auto [dividend, divisor] = operands_of(node);
    return shared_quotient(builder_, dividend, divisor);
  }
  if (const std::optional<double> bound = symmetric_bound(graph_, node))
    return builder_.clamp_magnitude(value_at(graph_[node.operands[0]].operands[0], at, guard), *bound);
  if (node.is<Map>() && node.as<Map>().op == Op::Where) {
    const auto [condition, chosen] = operands_of(node);
    return signed_sum(builder_, condition, chosen, value_at(node.operands[2], at, guard));
  }
  if (!node.is<Cast>() || node.dtype != DType::BFloat16) return kNoInstruction;
  const Node& wide = graph_[node.operands[0]];
  const Op op = wide.is<Map>() ? wide.as<Map>().op : Op::Copy;
  if (op != Op::Add && op != Op::Sub && op != Op::Mul && !is_division_by_reduction(graph_, wide))
    return kNoInstruction;
  const auto [a, b] = operands_of(wide);
  if (!builder_.is_exact_in(a, node.dtype) || !builder_.is_exact_in(b, node.dtype)) return kNoInstruction;
  if (op == Op::Div) return bfloat16_quotient(builder_, a, b);
  return builder_.add({.kind = InstructionKind::Map, .dtype = node.dtype, .operands = {a, b}, .op = op});
}

InstructionId ValueLowering::view(const Node& node, const Indices& at, const Guard& guard) {
  const Indices source = substitute(node.as<View>().source, at);
  // Under a guard, the partner's thread may not have computed its value.
  if (is_gpu_ && node.as<View>().is_exchange && guard.value == kNoInstruction &&
      !graph_[node.operands[0]].is<Input>()) {
    // Under a gather that differs between the two, the partner's thread has the value of another row.
    const std::optional<Index> bit = flipped_variable(at, source);
    if (bit && !gathers_along(builder_, at, bit->terms()[0].atom.variable)) {
      const InstructionId own = builder_.convert(value_at(node.operands[0], at, guard), node.dtype);
      const InstructionKind kind = builder_[own].kind;
      if (kind == InstructionKind::Map || kind == InstructionKind::Cast ||
          kind == InstructionKind::ClampMagnitude) {
        return builder_.add({.kind = InstructionKind::Exchange,
                             .dtype = builder_[own].dtype,
                             .operands = {own},
                             .index = *bit});
      }
    }
  }
  return value_at(node.operands[0], source, guard);
}

InstructionId ValueLowering::elementwise(const Node& node, const std::vector<InstructionId>& operands) {
  if (node.is<Cast>() && node.as<Cast>().reinterpret) {
    const InstructionId bits = builder_.convert(operands[0], graph_[node.operands[0]].dtype);
    return builder_.add({.kind = InstructionKind::Reinterpret, .dtype = node.dtype, .operands = {bits}});
  }
  if (node.is<Cast>()) return builder_.cast(operands[0], node.dtype);
  ensure(node.is<Map>(), "a kernel cannot compute ", operation_name(node));
  return node.as<Map>().op == Op::Copy ? operands[0] : builder_.map(node.as<Map>().op, operands);
}

InstructionId ValueLowering::load(const Node& node, const Indices& at, const Guard& guard) {
  const auto& input = node.as<Input>();
  Instruction instruction{.kind = InstructionKind::Parameter, .dtype = node.dtype, .tensor = input.position};
  if (input.by_value) return builder_.add(instruction);
  instruction.kind = InstructionKind::Load;
  instruction.index = linear_offset(at, input.strides);
  bool needs_guard = std::ranges::any_of(guard.variables, [&](int id) { return instruction.index.uses(id); });
  for (size_t axis = 0; axis < at.size(); ++axis) {
    const bool is_outside = at[axis].min() < 0 || at[axis].max() >= node.shape[axis];
    needs_guard = needs_guard || (is_outside && (input.strides[axis] != 0 || node.elements() == 0));
  }
  if (needs_guard) instruction.guard = guard.value;
  if (tap_row_ > 0)
    instruction.tap_row =
        first_rows_.try_emplace({input.position, instruction.index}, tap_row_).first->second;
  return builder_.add(instruction);
}

InstructionId ValueLowering::is_negative(const Index& index) {
  return builder_.add({.kind = InstructionKind::IsNegative, .dtype = DType::Bool, .index = index});
}

ValueLowering::Guard ValueLowering::with_condition(Guard guard, InstructionId condition,
                                                   const Index& tested) {
  guard.value =
      guard.value == kNoInstruction ? condition : builder_.map(Op::BitAnd, {guard.value, condition});
  tested.for_each_variable([&](const Atom& atom) { guard.variables.push_back(atom.variable); });
  return guard;
}

// Narrows the guard to offsets in [0, size).
ValueLowering::Guard ValueLowering::within(Guard guard, const Index& offset, int64_t size) {
  if (offset.min() < 0)
    guard = with_condition(guard, builder_.map(Op::BitNot, {is_negative(offset)}), offset);
  if (offset.max() >= size) guard = with_condition(guard, is_negative(offset - size), offset);
  return guard;
}

ValueLowering::Guard ValueLowering::all_negative(const Indices& bounds) {
  Guard guard;
  for (const Index& bound : bounds) guard = with_condition(guard, is_negative(bound), bound);
  return guard;
}

InstructionId ValueLowering::concatenate(const Node& node, const Indices& at, const Guard& guard) {
  const int axis = node.as<Concat>().axis;
  InstructionId selected = kNoInstruction;
  int64_t start = 0;
  for (const NodeId operand : node.operands) {
    Indices inside = at;
    const Index offset = inside[axis] = at[axis] - start;
    const int64_t size = graph_[operand].shape[axis];
    start += size;
    if (offset.max() < 0 || offset.min() >= size) continue;
    Guard chosen = within(guard, offset, size);
    if (size * kThinPadding >= node.shape[axis] * (kThinPadding - 1)) chosen.variables = guard.variables;
    const InstructionId value = value_at(operand, inside, chosen);
    selected =
        selected == kNoInstruction ? value : builder_.map(Op::Where, {is_negative(offset), selected, value});
  }
  // No operand is in range only under a guard that never holds.
  return selected == kNoInstruction ? builder_.constant({}, compute_type(node.dtype)) : selected;
}

// A concatenation under a window that only pads its operand at this position.
InstructionId ValueLowering::pad_taps(const Node& node, int position, const Indices& at, const Guard& guard) {
  const int axis = node.as<Concat>().axis;
  const NodeId inner = node.operands[position];
  const InstructionId fill = value_at(node.operands[position == 0 ? 1 : 0], Indices(at.size()), {});
  Indices inside = at;
  if (position > 0) inside[axis] = at[axis] - graph_[node.operands[0]].shape[axis];
  if (inside[axis].max() < 0 || inside[axis].min() >= graph_[inner].shape[axis]) return fill;
  const Guard chosen = within(guard, inside[axis], graph_[inner].shape[axis]);
  const InstructionId value = value_at(inner, inside, chosen);
  return chosen.value == guard.value ? value : padded_tap(builder_, chosen.value, value, fill);
}

void ValueLowering::add_slides(const WindowSum& sum, const Indices& at) {
  if (is_gpu_) std::ranges::move(slides_of(graph_, sum, at), std::back_inserter(slides_));
}

// A factor or a mask of a window sum, whose loads are issued before this row of taps.
InstructionId ValueLowering::tap_value(NodeId id, const Indices& at, const Guard& guard, int row) {
  const int outer = std::exchange(tap_row_, is_gpu_ ? row : 0);
  const InstructionId value = value_at(id, at, guard);
  tap_row_ = outer;
  return value;
}

void ValueLowering::start_window_sum(const WindowSum& sum, const Indices& at, const Guard& guard) {
  add_slides(sum, at);
  tap_value(sum.windows, at, guard, 1);
}

InstructionId ValueLowering::unroll(const WindowSum& sum, const Indices& at, const Guard& guard) {
  add_slides(sum, at);
  return unrolled_sum(builder_, graph_, sum, at, is_gpu_,
                      [&](NodeId id, const Indices& tap, int row) { return tap_value(id, tap, guard, row); });
}

// Index checks with the same message name the same node, so that CSE merges equal ones.
NodeId ValueLowering::first_with_failure(std::string_view failure) const {
  return static_cast<NodeId>(std::ranges::find(graph_.nodes, failure, failure_of) - graph_.nodes.begin());
}

std::vector<InstructionId> ValueLowering::add_data_variables(const Node& node, const Shape& limits,
                                                             Indices& at, const Guard& guard) {
  const Indices own = at;
  std::vector<InstructionId> checked;
  for (size_t k = 0; k < limits.size(); ++k) {
    const InstructionId raw = value_at(node.operands[node.operands.size() - limits.size() + k], own, guard);
    checked.push_back(builder_.add({.kind = InstructionKind::CheckedIndex,
                                    .dtype = DType::Int64,
                                    .operands = {raw},
                                    .guard = guard.value,
                                    .limit = limits[k],
                                    .failure_node = first_with_failure(failure_of(node))}));
    at.push_back(Index::variable(kDataVariable + checked.back(), limits[k]));
  }
  return checked;
}

InstructionId ValueLowering::gather(const Node& node, Indices at, const Guard& guard) {
  std::vector<InstructionId> operands = add_data_variables(node, node.as<Gather>().limits, at, guard);
  const InstructionId value = value_at(node.operands[0], substitute(node.as<Gather>().source, at), guard);
  const auto is_used = [&](InstructionId id) { return std::ranges::count(builder_[value].operands, id) > 0; };
  if (std::ranges::all_of(operands, is_used)) return value;
  // An index is checked even if the source does not depend on it.
  operands.insert(operands.begin(), builder_.convert(value, node.dtype));
  return builder_.add(
      {.kind = InstructionKind::Map, .dtype = compute_type(node.dtype), .operands = operands});
}

InstructionId ValueLowering::random(const Node& node, const Indices& at) {
  const auto operand = [&](int k) {
    return builder_.convert(value_at(node.operands[k], {}, {}), DType::Int64);
  };
  return builder_.add({.kind = InstructionKind::Random,
                       .dtype = node.dtype,
                       .operands = {operand(0), operand(1)},
                       .index = linear_offset(at, row_major_strides(node.shape))});
}

InstructionId ValueLowering::table(NodeId id) {
  const Node& node = graph_[id];
  if (!node.is<Input>()) throw Refused("a table must be in memory before it is searched");
  const auto& input = node.as<Input>();
  const auto overwrites = [&](const Root& root) {
    const std::optional<int> written = overwritten_input(graph_, root.node);
    return written && (written == input.position || input.overlap_class >= 0);
  };
  if (std::ranges::any_of(axes_.roots, overwrites))
    throw Refused("other threads would read an input while it is being overwritten");
  return builder_.add({.kind = InstructionKind::Parameter,
                       .dtype = node.dtype,
                       .tensor = input.position,
                       .from_sizes = true,  // its stride may be a parameter
                       .limit = element_span(node.shape, input.strides)});
}

InstructionId ValueLowering::search(const Node& node, const Indices& at, const Guard& guard) {
  const auto bound = [&](int k, int64_t otherwise) {
    return builder_.convert(node.operands.size() > 1
                                ? value_at(node.operands[k], at, guard)
                                : builder_.constant(Scalar::integer(otherwise), node.dtype, otherwise > 0),
                            node.dtype);
  };
  return builder_.add(
      {.kind = InstructionKind::Search,
       .dtype = node.dtype,
       .operands = {table(node.operands[0]), bound(1, 0), bound(2, graph_[node.operands[0]].elements())},
       .index = at[0] * node.as<RowSearch>().step});
}

InstructionId ValueLowering::fold(const Node& node, const Indices& at, const Guard& guard) {
  const InstructionId rows = table(node.operands[0]);
  return builder_.add(
      {.kind = InstructionKind::Fold,
       .dtype = node.dtype,
       .operands = {rows, value_at(node.operands[1], at, guard), value_at(node.operands[2], at, guard)},
       .op = node.as<Fold>().combine,
       .index = at[1] * graph_[node.operands[0]].as<Input>().strides[1],
       .guard = guard.value});
}

InstructionId ValueLowering::root_result(NodeId id, int position, const Indices& at) const {
  if (results_[id].at != at) {
    throw Refused(text("the result of ", operation_name(graph_[id]),
                       " is needed by threads other than those that compute it"));
  }
  return results_[id].values.at(position);
}

}  // namespace fusewright
