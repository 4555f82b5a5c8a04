#include "scheduler/domain/lower_graph.h"

#include <algorithm>
#include <map>
#include <utility>

#include "ir/address.h"
#include "ir/printer.h"
#include "ir/sorts.h"
#include "ir/support/error.h"
#include "scheduler/domain/instruction_builder.h"
#include "scheduler/domain/online_reductions.h"
#include "scheduler/domain/value_lowering.h"
#include "scheduler/domain/window_sums.h"

namespace fusewright {
namespace {

class RootLowering {
 public:
  RootLowering(const Domain& domain, const LoopAxes& axes, const std::vector<NodeId>& partial,
               std::vector<Slide>& slides)
      : graph_(domain.graph),
        axes_(axes),
        partial_(partial),
        order_(domain.order),
        is_gpu_(domain.processor == Processor::Gpu),
        values_(domain, axes, builder_, slides) {}

  std::vector<Instruction> run() && {
    for (int number = 0; number < length(axes_.roots); ++number) {
      const Root& root = axes_.roots[number];
      const Node& node = graph_[root.node];
      enter_bounds(root);
      if (node.is<Store>() && running_.contains(root.body)) {
        store_kept_keys(number);
        continue;
      }
      if (const std::optional<WindowSum> sum = as_window_sum(graph_, root.node))
        values_.start_window_sum(*sum, root.at, in_bounds_);
      const InstructionId body = values_.value_at(root.body, root.at, in_bounds_);
      if (node.is<Store>()) add_store(number, body, root.at);
      if (node.is<Scatter>()) add_scatter(number, body);
      if (node.is<Scan>()) add_scan(number, body);
      if (node.is<Sort>()) add_sort(number, body);
      if (node.is<Segments>()) add_segmented_reduce(number, body);
      if (node.is<Reduce>()) add_reduction(number);
    }
    return std::move(builder_).take();
  }

 private:
  // Sets `in_bounds_`. Past its bounds a root writes nothing, and its terms change nothing.
  void enter_bounds(const Root& root) {
    in_bounds_ = values_.all_negative(root.bounds);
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

  bool is_partial(NodeId id) const { return std::ranges::count(partial_, id) > 0; }

  // Drops a final cast to a narrow float, since the store rounds anyway.
  InstructionId value_to_store(InstructionId value, DType type) {
    const bool rounds = builder_[value].kind == InstructionKind::Cast && builder_[value].dtype == type;
    return rounds && is_narrow_float(type) ? builder_[value].operands[0] : builder_.convert(value, type);
  }

  void add_store(int number, InstructionId body, Indices at) {
    const Root& root = axes_.roots[number];
    const Node& node = graph_[root.node];
    const Node& stored = graph_[node.operands[0]];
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
    std::vector<InstructionId> operands = values_.add_data_variables(node, how.limits, at, in_bounds_);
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
    if (how.combine == Op::Fma) scan.operands.push_back(values_.value_at(node.operands[1], root.at, {}));
    values_.set_results(root.node, {root.at, {builder_.add(scan)}});
  }

  void add_sort(int number, InstructionId body) {
    const Root& root = axes_.roots[number];
    const Node& node = graph_[root.node];
    Instruction sort{.kind = InstructionKind::Sort,
                     .dtype = node.dtype,
                     .operands = {term_in_bounds(body, Op::Min, node.dtype)},
                     .limit = node.shape[node.as<Sort>().axis],
                     .root = number};
    if (is_running_top_k(node)) {
      sort.kind = InstructionKind::Reduce;
      sort.op = Op::Min;
      running_[root.node] = builder_.add(sort);
      return;
    }
    if (node.operands.size() > 1) sort.operands.push_back(values_.value_at(node.operands[1], root.at, {}));
    values_.set_results(root.node, {root.at, {builder_.add(sort)}});
  }

  // Each key of a running top-k has a store of its own, since registers cannot be indexed.
  void store_kept_keys(int number) {
    const Root& root = axes_.roots[number];
    const Node& keys = graph_[root.body];
    const int axis = keys.as<Sort>().axis;
    const InstructionId top_k = running_.at(root.body);
    Indices at = axes_.roots[builder_[top_k].root].at;
    at[axis] = 0;
    if (at != root.at) throw Refused("a running top-k is stored by threads other than those that keep it");
    for (int64_t position = 0; position < keys.shape[axis]; ++position) {
      at[axis] = position;
      const InstructionId key = builder_.add(
          {.kind = InstructionKind::KeptKey, .dtype = keys.dtype, .operands = {top_k}, .limit = position});
      add_store(number, key, at);
    }
  }

  void add_segmented_reduce(int number, InstructionId body) {
    const Root& root = axes_.roots[number];
    const Node& node = graph_[root.node];
    const auto stored = [&](const Output& output) { return graph_[output.node].operands[0]; };
    const auto output = std::ranges::find(graph_.outputs, root.node, stored) - graph_.outputs.begin();
    builder_.add({.kind = InstructionKind::SegmentedReduce,
                  .dtype = node.dtype,
                  .operands = {builder_.convert(body, node.dtype), values_.table(node.operands[1])},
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
    ValueLowering::RootResults results{root.at};
    for (const int axis : how.axes) results.at[axis] = 0;
    std::vector<InstructionId> operands;
    for (const NodeId operand : node.operands)
      operands.push_back(
          term_in_bounds(values_.value_at(operand, root.at, in_bounds_), how.combiner().combine, node.dtype));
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
    if (how.combiner().is_online()) {
      Index position;
      for (const int axis : how.axes) position = position * graph_[root.body].shape[axis] + root.at[axis];
      results.values = lower_online_reduction(builder_, how, results.values[0], std::move(operands), position,
                                              graph_[root.body].elements() / node.elements());
    }
    values_.set_results(root.node, std::move(results));
  }

  const Graph& graph_;
  const LoopAxes& axes_;
  const std::vector<NodeId>& partial_;
  Order order_;
  bool is_gpu_;
  InstructionBuilder builder_;
  ValueLowering values_;
  std::map<NodeId, InstructionId> running_;  // the running top-ks so far
  ValueLowering::Guard in_bounds_;           // of the root that is being lowered
};

}  // namespace

std::vector<Instruction> lower_graph(const Domain& domain, const LoopAxes& axes,
                                     const std::vector<NodeId>& partial, std::vector<Slide>& slides) {
  return RootLowering(domain, axes, partial, slides).run();
}

}  // namespace fusewright
