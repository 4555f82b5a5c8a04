#include "runtime/evaluator/evaluator.h"

#include <algorithm>
#include <memory>
#include <optional>

#include "ir/address.h"
#include "ir/support/error.h"
#include "runtime/evaluator/primitives.h"

namespace fusewright {
namespace evaluator {
namespace {

using SharedTensor = std::shared_ptr<const HostTensor>;

constexpr NodeId kUnused = -1;

// A call takes the memory behind a view, so the view's elements are not worked out for it.
NodeId needed_for(const Graph& graph, NodeId user, NodeId operand) {
  return graph[user].is<Opaque>() ? address_of(graph, operand).value().memory : operand;
}

// For each node, the last one that needs it: graph.size() if the end of the call does.
std::vector<NodeId> find_last_uses(const Graph& graph) {
  std::vector<NodeId> last(graph.size(), kUnused);
  for (const Output& output : graph.outputs)
    last[address_of(graph, output.node).value().memory] = graph.size();
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    if (has_effect(graph, id)) last[id] = graph[id].is<Opaque>() ? std::max(last[id], id) : graph.size();
    if (last[id] == kUnused) continue;
    for (const NodeId operand : graph[id].operands) {
      NodeId& use = last[needed_for(graph, id, operand)];
      use = std::max(use, id);
    }
  }
  return last;
}

class Evaluator {
 public:
  Evaluator(const Graph& graph, std::span<const Handle> inputs, Host& host, Precision precision)
      : graph_(graph), inputs_(inputs), host_(host), precision_(precision), slots_(graph.size()) {}

  std::vector<Handle> run() {
    const std::vector<NodeId> last_uses = find_last_uses(graph_);
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (last_uses[id] == kUnused) continue;
      std::visit([&](const auto& operation) { this->execute(operation, id); }, graph_[id].operation);
      for (const NodeId operand : graph_[id].operands) {
        const NodeId needed = needed_for(graph_, id, operand);
        if (last_uses[needed] == id) release(needed);
      }
      if (last_uses[id] == id) release(id);
    }
    return finish();
  }

 private:
  // A node's elements are in `tensor`, or else in `memory`.
  struct Slot {
    SharedTensor tensor;
    SharedTensor second;  // of a reduction with two results
    std::optional<Handle> memory;
    std::vector<std::optional<Handle>> results;  // of a call, until a Result takes them
  };

  // Keeps some operands' elements alive while a primitive reads them.
  struct Loaded {
    std::vector<SharedTensor> owners;
    std::vector<const HostTensor*> tensors;
  };

  // Inputs are overwritten last, so that an error leaves them as they were.
  std::vector<Handle> finish() {
    std::vector<Handle> outputs;
    outputs.reserve(graph_.outputs.size());
    for (const Output& output : graph_.outputs) {
      Address address = address_of(graph_, output.node).value();
      address.strides = output.strides;
      const auto target = overwritten_input(graph_, address.memory);
      outputs.push_back(handle_for(output.node, address, target ? inputs_[*target] : memory(address.memory)));
    }
    std::vector<std::tuple<NodeId, Handle, HostTensor>> writes;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (const auto target = overwritten_input(graph_, id))
        writes.emplace_back(id, inputs_[*target], own_offsets(id));
    }
    for (const auto& [id, input, offsets] : writes)
      store(input.data, graph_[id].dtype, offsets, *slots_[id].tensor);
    return outputs;
  }

  void release(NodeId id) {
    const Slot slot = std::exchange(slots_[id], {});
    if (slot.memory && !graph_[id].is<Input>()) host_.release(*slot.memory);
    for (const auto& result : slot.results) {
      if (result) host_.release(*result);
    }
  }

  HostTensor own_offsets(NodeId id) const {
    return strided_offsets(graph_[id].shape, memory_strides(graph_, id));
  }

  // A memory node's handle. It is allocated and filled when it is first asked for.
  Handle memory(NodeId id) {
    Slot& slot = slots_[id];
    if (slot.memory) return *slot.memory;
    const Handle handle = host_.allocate(graph_[id].dtype, graph_[id].shape, memory_strides(graph_, id));
    store(handle.data, graph_[id].dtype, own_offsets(id), *slot.tensor);
    slot.memory = handle;
    return handle;
  }

  bool is_whole(NodeId id, const Address& address) const {
    return id == address.memory && address.strides == memory_strides(graph_, id);
  }

  Handle handle_for(NodeId id, const Address& address, const Handle& base) {
    return is_whole(id, address) ? base : host_.view(base, graph_[id].shape, address.strides, address.offset);
  }

  SharedTensor tensor(NodeId id) {
    if (slots_[id].tensor) return slots_[id].tensor;
    return std::make_shared<const HostTensor>(load(memory(id).data, graph_[id].dtype, own_offsets(id)));
  }

  Loaded load_operands(NodeId id, size_t first = 0) {
    Loaded loaded;
    for (const NodeId operand : std::span(graph_[id].operands).subspan(first)) {
      loaded.tensors.push_back(loaded.owners.emplace_back(tensor(operand)).get());
    }
    return loaded;
  }

  const Node& operand(NodeId id) const { return graph_[graph_[id].operands[0]]; }
  SharedTensor operand_tensor(NodeId id, size_t position = 0) {
    return tensor(graph_[id].operands[position]);
  }
  void define(NodeId id, HostTensor elements) {
    slots_[id].tensor = std::make_shared<const HostTensor>(std::move(elements));
  }

  // Memory is read where it lies, so that a few rows of a large table cost only those rows.
  void define_picked(NodeId id, const Indices& source, Operands lookups) {
    const Node& node = graph_[id];
    const NodeId from = node.operands[0];
    const SharedTensor& elements = slots_[from].tensor;
    const Shape strides = elements ? row_major_strides(graph_[from].shape) : memory_strides(graph_, from);
    const Index offset = linear_offset(source, strides);
    if (elements && elements->size() == node.elements() &&
        offset == linear_offset(axis_variables(node.shape), row_major_strides(node.shape))) {
      slots_[id].tensor = elements;
      return;
    }
    HostTensor offsets = tabulate(offset, node.shape, lookups);
    define(id, elements ? take(*elements, std::move(offsets))
                        : load(memory(from).data, node.dtype, std::move(offsets)));
  }

  void execute(const Input& input, NodeId id) { slots_[id].memory = inputs_[input.position]; }

  void execute(const Constant& constant, NodeId id) {
    define(id, HostTensor::Constant(graph_[id].elements(), element_of(constant.value, graph_[id].dtype)));
  }

  void execute(const Iota& /*iota*/, NodeId id) { define(id, strided_offsets(graph_[id].shape, {1})); }

  void execute(const Map& how, NodeId id) {
    define(id, map(how.op, graph_[graph_[id].operands.back()].dtype, load_operands(id).tensors, precision_));
  }

  void execute(const Cast& cast, NodeId id) {
    const DType from = operand(id).dtype;
    const DType to = graph_[id].dtype;
    if (storage_type(from) == storage_type(to) || is_narrow_float(from)) {
      slots_[id].tensor = operand_tensor(id);
    } else {
      define(id, cast.reinterpret ? reinterpreted(*operand_tensor(id), to)
                                  : converted(*operand_tensor(id), from, to, precision_));
    }
  }

  void execute(const View& view, NodeId id) { define_picked(id, view.source, {}); }

  void execute(const Concat& concat, NodeId id) {
    define(id, concatenate(load_operands(id).tensors, graph_[id].shape, concat.axis));
  }

  void execute(const Gather& gather, NodeId id) {
    const Loaded lookups = load_operands(id, 1);
    check_in_range(lookups.tensors, gather.limits, gather.failure);
    define_picked(id, gather.source, lookups.tensors);
  }

  void execute(const Scatter& how, NodeId id) {
    const Node& node = graph_[id];
    const Loaded lookups = load_operands(id, 2);
    check_in_range(lookups.tensors, how.limits, how.failure);
    const HostTensor offsets = tabulate(linear_offset(how.target, row_major_strides(node.shape)),
                                        graph_[node.operands[1]].shape, lookups.tensors);
    HostTensor result =
        scatter(how.combine, node.dtype, *operand_tensor(id), offsets, *operand_tensor(id, 1));
    define(id, rounded(std::move(result), node.dtype, Precision::Declared));
  }

  void execute(const Reduce& how, NodeId id) {
    const DType type = graph_[id].dtype;
    auto [first, second] = reduce(how, type, operand(id).shape, load_operands(id).tensors);
    define(id, rounded(std::move(first), type, precision_));
    if (!how.combiner().finds_position) second = rounded(std::move(second), type, precision_);
    slots_[id].second = std::make_shared<const HostTensor>(std::move(second));
  }

  void execute(const Scan& how, NodeId id) {
    const Node& node = graph_[id];
    HostTensor result = how.combine == Op::Fma
                            ? recurrence(how, node.shape, *operand_tensor(id), *operand_tensor(id, 1))
                            : scan(how, node.dtype, node.shape, *operand_tensor(id));
    define(id, rounded(std::move(result), node.dtype, precision_));
  }

  void execute(const ArgSort& how, NodeId id) {
    const int64_t count = graph_[id].shape[how.axis];
    define(id, sorted_positions(how, operand(id).dtype, operand(id).shape, count, *operand_tensor(id)));
  }

  static void execute(const Sort& /*sort*/, NodeId /*id*/) { ensure(false, "only kernels sort keys"); }

  void execute(const Segments& how, NodeId id) {
    ensure(how.chunk == 0, "only kernels reduce segments by chunks");
    const DType type = graph_[id].dtype;
    HostTensor rows =
        reduce_segments(how.combine, type, operand(id).shape, *operand_tensor(id), *operand_tensor(id, 1));
    define(id, rounded(std::move(rows), type, precision_));
  }

  void execute(const RowSearch& how, NodeId id) {
    ensure(how.step == 1, "only kernels search in steps");
    define(id, search(*operand_tensor(id), graph_[id].elements()));
  }

  static void execute(const Fold& /*fold*/, NodeId /*id*/) { ensure(false, "only kernels fold tables"); }

  void execute(const Random& /*random*/, NodeId id) {
    define(id, philox((*operand_tensor(id, 0))[0], (*operand_tensor(id, 1))[0], graph_[id].elements()));
  }

  void execute(const Opaque& callee, NodeId id) {
    std::vector<Handle> arguments;
    std::vector<Handle> views;
    for (int k = 0; k < length(graph_[id].operands); ++k) {
      const NodeId argument = graph_[id].operands[k];
      const Address address = argument_address(graph_, graph_[id], k);
      arguments.push_back(handle_for(argument, address, memory(address.memory)));
      if (!is_whole(argument, address)) views.push_back(arguments.back());
    }
    const std::vector<Handle> results = host_.call(callee, arguments);
    slots_[id].results.assign(results.begin(), results.end());
    for (const Handle& view : views) host_.release(view);
  }

  void execute(const Result& result, NodeId id) {
    Slot& source = slots_[graph_[id].operands[0]];
    if (operand(id).is<Reduce>()) {
      slots_[id].tensor = result.position == 0 ? source.tensor : source.second;
      return;
    }
    ensure(result.position < length(source.results) && source.results[result.position].has_value(),
           "the call ", operand(id).as<Opaque>().name, " gave no result ", result.position);
    slots_[id].memory = std::exchange(source.results[result.position], std::nullopt);
  }

  void execute(const Store& how, NodeId id) {
    slots_[id].tensor = operand_tensor(id);
    if (how.into) return;
    memory(id);
    slots_[id].tensor = nullptr;
  }

  const Graph& graph_;
  std::span<const Handle> inputs_;
  Host& host_;
  Precision precision_;
  std::vector<Slot> slots_;
};

}  // namespace
}  // namespace evaluator

std::vector<Handle> evaluate(const Graph& graph, std::span<const Handle> inputs, Host& host,
                             Precision precision) {
  ensure(inputs.size() == graph.inputs.size(), "the graph has ", graph.inputs.size(), " inputs, but got ",
         inputs.size());
  return evaluator::Evaluator(graph, inputs, host, precision).run();
}

}  // namespace fusewright
