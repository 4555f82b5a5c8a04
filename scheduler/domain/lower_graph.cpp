#include "scheduler/domain/lower_graph.h"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "ir/address.h"
#include "ir/printer.h"
#include "ir/support/error.h"
#include "scheduler/domain/butterflies.h"
#include "scheduler/domain/instruction_builder.h"
#include "scheduler/domain/online_reductions.h"
#include "scheduler/domain/quotients.h"
#include "scheduler/domain/window_sums.h"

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

class GraphLowering {
 public:
  GraphLowering(const Domain& domain, const LoopAxes& axes, const std::vector<NodeId>& partial,
                std::vector<Slide>& slides)
      : graph_(domain.graph),
        axes_(axes),
        partial_(partial),
        slides_(slides),
        order_(domain.order),
        is_gpu_(domain.processor == Processor::Gpu),
        evaluations_(graph_.size()),
        results_(graph_.size()) {}

  std::vector<Instruction> run() && {
    for (int number = 0; number < length(axes_.roots); ++number) {
      const Root& root = axes_.roots[number];
      const Node& node = graph_[root.node];
      enter_bounds(root);
      if (const std::optional<WindowSum> sum = as_window_sum(graph_, root.node)) {
        add_slides(*sum, root.at);
        tap_value(sum->windows, root.at, in_bounds_, 1);
      }
      const InstructionId body = value_at(root.body, root.at, in_bounds_);
      if (node.is<Store>()) add_store(number, body);
      if (node.is<Scatter>()) add_scatter(number, body);
      if (node.is<Scan>()) add_scan(number, body);
      if (node.is<Sort>()) add_sort(number, body);
      if (node.is<Segments>()) add_segmented_reduce(number, body);
      if (node.is<Reduce>()) add_reduction(number);
    }
    return std::move(builder_).take();
  }

 private:
  // The condition under which an operand of a concatenation is selected, and the variables that it tests.
  struct Guard {
    InstructionId value = kNoInstruction;
    std::vector<int> variables;
  };
  struct Evaluation {
    Indices at;
    InstructionId guard = kNoInstruction;
    InstructionId value = kNoInstruction;
  };
  struct RootResults {
    Indices at;
    std::array<InstructionId, 3> values{};
  };

  // The segmenter caps a kernel's nodes, and with them the depth of this recursion.
  InstructionId value_at(NodeId id, Indices at, const Guard& guard) {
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

  InstructionId compute(NodeId id, const Indices& at, const Guard& guard) {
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
    if (node.is<Result>()) return root_result(node.operands[0], node.as<Result>().position, at);
    if (node.is<Reduce>() || node.is<Scan>() || node.is<Sort>()) return root_result(id, 0, at);
    if (const InstructionId value = is_gpu_ ? in_fewer_instructions(node, at, guard) : kNoInstruction;
        value != kNoInstruction)
      return value;
    std::vector<InstructionId> operands(node.operands.size());
    for (int k = 0; k < length(operands); ++k) operands[k] = operand(k);
    return elementwise(node, operands);
  }

  // Peepholes: the forms of quotients.h and butterflies.h, and one bfloat16 instruction for an operation and
  // its rounding. Returns kNoInstruction if none applies.
  InstructionId in_fewer_instructions(const Node& node, const Indices& at, const Guard& guard) {
    const auto operands_of = [&](const Node& binary) {
      return std::array{value_at(binary.operands[0], at, guard), value_at(binary.operands[1], at, guard)};
    };
    if (order_ == Order::Free && has_shared_divisor(graph_, node)) {
      const auto [dividend, divisor] = operands_of(node);
      return shared_quotient(builder_, dividend, divisor);
    }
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

  InstructionId view(const Node& node, const Indices& at, const Guard& guard) {
    const Indices source = substitute(node.as<View>().source, at);
    // Under a guard, the partner's thread may not have computed its value.
    if (is_gpu_ && node.as<View>().is_exchange && guard.value == kNoInstruction &&
        !graph_[node.operands[0]].is<Input>()) {
      if (const std::optional<Index> bit = flipped_variable(at, source)) {
        const InstructionId own = builder_.convert(value_at(node.operands[0], at, guard), node.dtype);
        const InstructionKind kind = builder_[own].kind;
        if (kind == InstructionKind::Map || kind == InstructionKind::Cast) {
          return builder_.add({.kind = InstructionKind::Exchange,
                               .dtype = builder_[own].dtype,
                               .operands = {own},
                               .index = *bit});
        }
      }
    }
    return value_at(node.operands[0], source, guard);
  }

  InstructionId elementwise(const Node& node, const std::vector<InstructionId>& operands) {
    if (node.is<Cast>() && node.as<Cast>().reinterpret) {
      const InstructionId bits = builder_.convert(operands[0], graph_[node.operands[0]].dtype);
      return builder_.add({.kind = InstructionKind::Reinterpret, .dtype = node.dtype, .operands = {bits}});
    }
    if (node.is<Cast>()) return builder_.cast(operands[0], node.dtype);
    ensure(node.is<Map>(), "a kernel cannot compute ", operation_name(node));
    return node.as<Map>().op == Op::Copy ? operands[0] : builder_.map(node.as<Map>().op, operands);
  }

  InstructionId load(const Node& node, const Indices& at, const Guard& guard) {
    const auto& input = node.as<Input>();
    Instruction instruction{
        .kind = InstructionKind::Parameter, .dtype = node.dtype, .tensor = input.position};
    if (input.by_value) return builder_.add(instruction);
    instruction.kind = InstructionKind::Load;
    instruction.index = linear_offset(at, input.strides);
    bool needs_guard =
        std::ranges::any_of(guard.variables, [&](int id) { return instruction.index.uses(id); });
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

  InstructionId is_negative(const Index& index) {
    return builder_.add({.kind = InstructionKind::IsNegative, .dtype = DType::Bool, .index = index});
  }

  Guard with_condition(Guard guard, InstructionId condition, const Index& tested) {
    guard.value =
        guard.value == kNoInstruction ? condition : builder_.map(Op::BitAnd, {guard.value, condition});
    tested.for_each_variable([&](const Atom& atom) { guard.variables.push_back(atom.variable); });
    return guard;
  }

  // Narrows the guard to offsets in [0, size).
  Guard within(Guard guard, const Index& offset, int64_t size) {
    if (offset.min() < 0)
      guard = with_condition(guard, builder_.map(Op::BitNot, {is_negative(offset)}), offset);
    if (offset.max() >= size) guard = with_condition(guard, is_negative(offset - size), offset);
    return guard;
  }

  // Sets `in_bounds_`. Past its bounds a root writes nothing, and its terms change nothing.
  void enter_bounds(const Root& root) {
    in_bounds_ = {};
    for (const Index& bound : root.bounds) in_bounds_ = with_condition(in_bounds_, is_negative(bound), bound);
    const Node& node = graph_[root.node];
    const bool has_no_identity =
        node.is<Segments>() || (node.is<Scan>() && node.as<Scan>().combine == Op::Fma) ||
        (node.is<Sort>() && node.operands.size() > 1) ||
        (node.is<Reduce>() && (node.operands.size() > 1 || node.as<Reduce>().combiner().needs_count));
    if (!root.bounds.empty() && has_no_identity)
      throw Refused(text(operation_name(node), " cannot skip the elements that a top-k drops"));
    if (!root.bounds.empty() && order_ == Order::Fixed && depends_on_order(node))
      throw Refused("batch invariance lets no kernel sum along a longer axis than the sum has");
  }

  // The value within the current root's bounds, and elsewhere the identity of `combine`.
  InstructionId term_in_bounds(InstructionId value, Op combine, DType type) {
    value = builder_.convert(value, type);
    if (in_bounds_.value == kNoInstruction) return value;
    const InstructionId identity =
        builder_.convert(builder_.constant(identity_of(combine, type), type), type);
    return builder_.map(Op::Where, {in_bounds_.value, value, identity});
  }

  InstructionId concatenate(const Node& node, const Indices& at, const Guard& guard) {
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
      selected = selected == kNoInstruction ? value
                                            : builder_.map(Op::Where, {is_negative(offset), selected, value});
    }
    // No operand is in range only under a guard that never holds.
    return selected == kNoInstruction ? builder_.constant({}, compute_type(node.dtype)) : selected;
  }

  // A concatenation under a window that only pads its operand at this position.
  InstructionId pad_taps(const Node& node, int position, const Indices& at, const Guard& guard) {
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

  void add_slides(const WindowSum& sum, const Indices& at) {
    if (is_gpu_) std::ranges::move(slides_of(graph_, sum, at), std::back_inserter(slides_));
  }

  // A factor or a mask of a window sum, whose loads are issued before this row of taps.
  InstructionId tap_value(NodeId id, const Indices& at, const Guard& guard, int row) {
    const int outer = std::exchange(tap_row_, is_gpu_ ? row : 0);
    const InstructionId value = value_at(id, at, guard);
    tap_row_ = outer;
    return value;
  }

  InstructionId unroll(const WindowSum& sum, const Indices& at, const Guard& guard) {
    add_slides(sum, at);
    return unrolled_sum(builder_, graph_, sum, at, is_gpu_, [&](NodeId id, const Indices& tap, int row) {
      return tap_value(id, tap, guard, row);
    });
  }

  // Index checks with the same message name the same node, so that CSE merges equal ones.
  NodeId first_with_failure(std::string_view failure) const {
    return static_cast<NodeId>(std::ranges::find(graph_.nodes, failure, failure_of) - graph_.nodes.begin());
  }

  // Extends `at` by a variable for each index operand, and returns their checked values.
  std::vector<InstructionId> add_data_variables(const Node& node, const Shape& limits, Indices& at,
                                                const Guard& guard) {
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

  InstructionId gather(const Node& node, Indices at, const Guard& guard) {
    std::vector<InstructionId> operands = add_data_variables(node, node.as<Gather>().limits, at, guard);
    const InstructionId value = value_at(node.operands[0], substitute(node.as<Gather>().source, at), guard);
    const auto is_used = [&](InstructionId id) {
      return std::ranges::count(builder_[value].operands, id) > 0;
    };
    if (std::ranges::all_of(operands, is_used)) return value;
    // An index is checked even if the source does not depend on it.
    operands.insert(operands.begin(), builder_.convert(value, node.dtype));
    return builder_.add(
        {.kind = InstructionKind::Map, .dtype = compute_type(node.dtype), .operands = operands});
  }

  InstructionId random(const Node& node, const Indices& at) {
    const auto operand = [&](int k) {
      return builder_.convert(value_at(node.operands[k], {}, {}), DType::Int64);
    };
    return builder_.add({.kind = InstructionKind::Random,
                         .dtype = node.dtype,
                         .operands = {operand(0), operand(1)},
                         .index = linear_offset(at, row_major_strides(node.shape))});
  }

  // A pointer to an input that is read at data-dependent positions, such as row splits.
  InstructionId table(NodeId id) {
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

  InstructionId search(const Node& node, const Indices& at, const Guard& guard) {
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

  InstructionId fold(const Node& node, const Indices& at, const Guard& guard) {
    const InstructionId rows = table(node.operands[0]);
    return builder_.add(
        {.kind = InstructionKind::Fold,
         .dtype = node.dtype,
         .operands = {rows, value_at(node.operands[1], at, guard), value_at(node.operands[2], at, guard)},
         .op = node.as<Fold>().combine,
         .index = at[1] * graph_[node.operands[0]].as<Input>().strides[1],
         .guard = guard.value});
  }

  InstructionId root_result(NodeId id, int position, const Indices& at) const {
    if (results_[id].at != at) {
      throw Refused(text("the result of ", operation_name(graph_[id]),
                         " is needed by threads other than those that compute it"));
    }
    return results_[id].values.at(position);
  }

  bool is_partial(NodeId id) const { return std::ranges::count(partial_, id) > 0; }

  // Drops a final cast to a narrow float, since the store rounds anyway.
  InstructionId value_to_store(InstructionId value, DType type) {
    const bool rounds = builder_[value].kind == InstructionKind::Cast && builder_[value].dtype == type;
    return rounds && is_narrow_float(type) ? builder_[value].operands[0] : builder_.convert(value, type);
  }

  void add_store(int number, InstructionId body) {
    const Root& root = axes_.roots[number];
    const Node& node = graph_[root.node];
    const Node& stored = graph_[node.operands[0]];
    Indices at = root.at;
    if (root.body != node.operands[0])
      at[stored.as<Concat>().axis] = at[stored.as<Concat>().axis] + root.start;
    const auto output = std::ranges::find(graph_.outputs, root.node, &Output::node) - graph_.outputs.begin();
    const bool partial = is_partial(stored.is<Result>() ? stored.operands[0] : node.operands[0]);
    builder_.add({.kind = InstructionKind::Store,
                  .dtype = node.dtype,
                  .operands = {value_to_store(body, node.dtype)},
                  .index = linear_offset(at, node.as<Store>().strides),
                  .tensor = node.as<Store>().into.value_or(length(graph_.inputs) + static_cast<int>(output)),
                  .guard = in_bounds_.value,
                  .limit = partial ? node.elements() : 0,
                  .partial = partial,
                  .root = number});
  }

  void add_scatter(int number, InstructionId body) {
    const Root& root = axes_.roots[number];
    const Node& node = graph_[root.node];
    const auto& how = node.as<Scatter>();
    Indices at = root.at;
    std::vector<InstructionId> operands = add_data_variables(node, how.limits, at, in_bounds_);
    operands.insert(operands.begin(), value_to_store(body, node.dtype));
    const Index index = linear_offset(substitute(how.target, at), memory_strides(graph_, root.node));
    // With no index tensors, and a different target for each update, it is a plain store.
    bool is_store = how.limits.empty() && how.combine == Op::Copy;
    for (const Index& position : root.at)
      position.for_each_variable([&](const Atom& atom) { is_store &= index.uses(atom.variable); });
    builder_.add({.kind = is_store ? InstructionKind::Store : InstructionKind::Scatter,
                  .dtype = node.dtype,
                  .operands = operands,
                  .op = how.combine,
                  .index = index,
                  .tensor = graph_[node.operands[0]].as<Input>().position,
                  .guard = in_bounds_.value,
                  .root = number});
  }

  void add_scan(int number, InstructionId body) {
    const Root& root = axes_.roots[number];
    const Node& node = graph_[root.node];
    const auto& how = node.as<Scan>();
    const auto is_opposed = [&](const Node& other) {
      return other.is<Scan>() && other.as<Scan>().reverse != how.reverse;
    };
    if (std::ranges::any_of(graph_.nodes, is_opposed)) throw Refused("they scan in opposite directions");
    Instruction scan{.kind = InstructionKind::Scan,
                     .dtype = node.dtype,
                     .operands = {term_in_bounds(body, how.combine, node.dtype)},
                     .op = how.combine,
                     .root = number};
    if (how.combine == Op::Fma) scan.operands.push_back(value_at(node.operands[1], root.at, {}));
    results_[root.node] = {root.at, {builder_.add(scan)}};
  }

  void add_sort(int number, InstructionId body) {
    const Root& root = axes_.roots[number];
    const Node& node = graph_[root.node];
    Instruction sort{.kind = InstructionKind::Sort,
                     .dtype = node.dtype,
                     .operands = {term_in_bounds(body, Op::Min, node.dtype)},
                     .limit = node.shape[node.as<Sort>().axis],
                     .root = number};
    if (node.operands.size() > 1) sort.operands.push_back(value_at(node.operands[1], root.at, {}));
    results_[root.node] = {root.at, {builder_.add(sort)}};
  }

  void add_segmented_reduce(int number, InstructionId body) {
    const Root& root = axes_.roots[number];
    const Node& node = graph_[root.node];
    const auto stored = [&](const Output& output) { return graph_[output.node].operands[0]; };
    const auto output = std::ranges::find(graph_.outputs, root.node, stored) - graph_.outputs.begin();
    builder_.add({.kind = InstructionKind::SegmentedReduce,
                  .dtype = node.dtype,
                  .operands = {builder_.convert(body, node.dtype), table(node.operands[1])},
                  .op = node.as<Segments>().combine,
                  .index = root.at[1],
                  .tensor = length(graph_.inputs) + static_cast<int>(output),
                  .limit = node.elements(),
                  .root = number});
  }

  void add_reduction(int number) {
    const Root& root = axes_.roots[number];
    const Node& node = graph_[root.node];
    const auto& how = node.as<Reduce>();
    RootResults& results = results_[root.node];
    results.at = root.at;
    for (const int axis : how.axes) results.at[axis] = 0;
    std::vector<InstructionId> operands;
    for (const NodeId operand : node.operands)
      operands.push_back(
          term_in_bounds(value_at(operand, root.at, in_bounds_), how.combiner().combine, node.dtype));
    // The first result reduces only operand 0. It lists all, so that it is ordered into the second's loop.
    Instruction first{.kind = InstructionKind::Reduce,
                      .dtype = node.dtype,
                      .operands = operands,
                      .op = how.combiner().combine,
                      .partial = is_partial(root.node),
                      .root = number};
    // No fma under a fixed order: whether the multiplication is in this kernel can change with the sizes.
    // That of a matrix product always is.
    const bool may_fuse = (order_ == Order::Free || how.is_contraction) && how.reducer == Reducer::Sum &&
                          is_floating(node.dtype);
    const auto [product, mask] = is_gpu_ && as_window_sum(graph_, root.node)
                                     ? unmasked(builder_, first.operands[0])
                                     : MaskedTerm{first.operands[0]};
    if (const Instruction& term = builder_[product];
        may_fuse && term.op == Op::Mul && term.kind == InstructionKind::Map && term.dtype == node.dtype) {
      first.operands = term.operands;
      first.guard = mask;
      first.sums_products = true;
    }
    results.values[0] = builder_.add(first);
    if (!how.combiner().is_online()) return;
    Index position;
    for (const int axis : how.axes) position = position * graph_[root.body].shape[axis] + root.at[axis];
    results.values = lower_online_reduction(builder_, how, results.values[0], std::move(operands), position,
                                            graph_[root.body].elements() / node.elements());
  }

  const Graph& graph_;
  const LoopAxes& axes_;
  const std::vector<NodeId>& partial_;
  std::vector<Slide>& slides_;
  Order order_;
  bool is_gpu_;
  InstructionBuilder builder_;
  std::vector<std::vector<Evaluation>> evaluations_;
  std::vector<RootResults> results_;
  int tap_row_ = 0;  // for the loads that are being made, or 0 outside a window sum
  std::map<std::pair<int, Index>, int> first_rows_;  // by tensor and index, so that rows share equal loads
  Guard in_bounds_;                                  // of the root that is being lowered
};

}  // namespace

std::vector<Instruction> lower_graph(const Domain& domain, const LoopAxes& axes,
                                     const std::vector<NodeId>& partial, std::vector<Slide>& slides) {
  return GraphLowering(domain, axes, partial, slides).run();
}

}  // namespace fusewright
