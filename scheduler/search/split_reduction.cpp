#include "scheduler/search/split_reduction.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "ir/builder.h"
#include "scheduler/passes/decompose.h"
#include "scheduler/passes/layouts.h"
#include "scheduler/tiling/collectives.h"

namespace fusewright {
namespace {

constexpr int64_t kWorkspaceAlignment = 256;

bool writes(const Node& node) { return node.is<Store>() || node.is<Scatter>(); }

int result_count(const Combiner& combiner) { return combiner.needs_count ? 3 : combiner.is_online() ? 2 : 1; }

Node with_operands(Node node, const std::vector<NodeId>& renamed) {
  for (NodeId& operand : node.operands) operand = renamed[operand];
  return node;
}

Shape prepend(int64_t first, Shape rest) {
  rest.insert(rest.begin(), first);
  return rest;
}

NodeId with_first_axis_at(Builder& builder, NodeId value, int axis) {
  std::vector<int> order(builder[value].rank());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin(), order.begin() + 1, order.begin() + axis + 1);
  return builder.permute(value, order);
}

}  // namespace

SplitReduction::SplitReduction(const Graph& whole, const std::vector<NodeId>& reductions)
    : whole_(whole), is_split_(whole.size()), after_split_(whole.size()), in_merge_(whole.size()) {
  classify(reductions);
  build_partial_graph();
}

void SplitReduction::classify(const std::vector<NodeId>& reductions) {
  int64_t largest_result = 0;
  for (NodeId id = 0; id < whole_.size(); ++id) {
    const Node& node = whole_[id];
    after_split_[id] = std::ranges::any_of(
        node.operands, [&](NodeId operand) { return after_split_[operand] || is_split_[operand]; });
    is_split_[id] = !after_split_[id] && std::ranges::count(reductions, id) > 0;
    if (is_split_[id]) largest_result = std::max(largest_result, node.elements());
  }
  std::vector<bool> read_by_merge(whole_.inputs.size());
  for (NodeId id = whole_.size() - 1; id >= 0; --id) {
    const Node& node = whole_[id];
    in_merge_[id] = in_merge_[id] || after_split_[id];
    if (after_split_[id] && node.elements() > largest_result) {
      throw Refused("the reduction is spread over the whole GPU, and its result is needed by every element");
    }
    if (in_merge_[id] && node.is<Input>()) read_by_merge[node.as<Input>().position] = true;
    const bool comes_from_workspace =
        !after_split_[id] && (node.is<Reduce>() || node.is<Scan>() || node.is<Sort>() || node.is<Result>());
    if (!in_merge_[id] || comes_from_workspace) continue;
    for (const NodeId operand : node.operands) in_merge_[operand] = true;
  }
  for (NodeId id = 0; id < whole_.size(); ++id) {
    const std::optional<int> written = overwritten_input(whole_, id);
    if (after_split_[id] || !written) continue;
    if (read_by_merge[*written] || whole_[whole_.inputs[*written]].as<Input>().overlap_class >= 0) {
      throw Refused("the reduction's merge kernel would read an input after it is overwritten");
    }
  }
}

void SplitReduction::build_partial_graph() {
  const std::vector<Shape> strides = natural_strides(whole_, std::vector<bool>(whole_.size(), true));
  Builder builder(whole_.size());
  std::vector<NodeId> renamed(whole_.size());
  const auto add_output = [&](NodeId value, NodeId id, int position) {
    builder.output(builder.store(value, strides[id]));
    outputs_.push_back({id, position});
  };
  for (NodeId id = 0; id < whole_.size(); ++id) {
    if (after_split_[id]) continue;
    const Node& node = whole_[id];
    const NodeId copy = renamed[id] = builder.add(with_operands(node, renamed));
    if (is_split_[id]) {
      partial_nodes_.push_back(copy);
      const Combiner& combiner = node.as<Reduce>().combiner();
      for (int position = 0; position < result_count(combiner); ++position) {
        const DType type = position == 1 ? combiner.second_type(node.dtype) : node.dtype;
        add_output(builder.add({Result{position, {}}, type, node.shape, {copy}}), id, position);
      }
    } else if (std::ranges::count(whole_.outputs, id, &Output::node) > 0) {
      builder.output(copy);
      outputs_.push_back({id});
    } else if (in_merge_[id] &&
               (node.is<Reduce>() || node.is<Scan>() || node.is<Sort>() || node.is<Result>())) {
      add_output(copy, id, -1);
    }
  }
  partial_graph_ = std::move(builder).finish();
}

MergeKernel SplitReduction::merge_kernel(const Domain& partial, const Tile& tile) const {
  const int inputs = length(whole_.inputs);
  const auto output_location = [&](NodeId id) {
    return Location{inputs + static_cast<int>(std::ranges::find(whole_.outputs, id, &Output::node) -
                                              whole_.outputs.begin())};
  };
  MergeKernel merge;
  Builder builder;
  std::vector<NodeId> renamed(whole_.size(), -1);
  for (const NodeId id : whole_.inputs) {
    merge.partial_tensors.push_back({length(builder.graph().inputs)});
    renamed[id] = builder.add(whole_[id]);
  }
  merge.merge_tensors = merge.partial_tensors;
  std::map<NodeId, std::vector<NodeId>> results;
  for (int output = 0; output < length(outputs_); ++output) {
    const auto [id, position] = outputs_[output];
    if (whole_[id].is<Store>()) {
      merge.partial_tensors.push_back(output_location(id));
      continue;
    }
    const Node& stored = partial_graph_[partial_graph_.outputs[output].node];
    const Shape& strides = stored.as<Store>().strides;
    const Instruction& store =
        *std::ranges::find(partial.instructions, inputs + output, &Instruction::tensor);
    const int64_t partials = partial_count(store, tile);
    if (position < 0) {
      renamed[id] = builder.input(stored.dtype, stored.shape, {.strides = strides});
    } else {
      results[id].push_back(builder.input(stored.dtype, prepend(partials, stored.shape),
                                          {.strides = prepend(stored.elements(), strides)}));
    }
    merge.partial_tensors.push_back({kWorkspace, merge.workspace_bytes});
    merge.merge_tensors.push_back(merge.partial_tensors.back());
    merge.workspace_bytes += ceil_div(partials * stored.bytes(), kWorkspaceAlignment) * kWorkspaceAlignment;
  }
  for (auto& [id, values] : results) {
    const Node& node = whole_[id];
    // Under a fixed order, only a sum along the last axis is sure not to be split again.
    const int axis = partial.order == Order::Fixed ? node.rank() : 0;
    for (NodeId& value : values) value = with_first_axis_at(builder, value, axis);
    values = merge_partials(builder, node.as<Reduce>(), values, axis,
                            whole_[node.operands[0]].elements() / node.elements());
    for (NodeId& value : values) value = builder.reshape(value, node.shape);
    renamed[id] = values[0];
  }
  for (NodeId id = 0; id < whole_.size(); ++id) {
    const Node& node = whole_[id];
    if (!in_merge_[id] || renamed[id] >= 0) continue;
    if (node.is<Result>() && is_split_[node.operands[0]]) {
      renamed[id] = results[node.operands[0]][node.as<Result>().position];
    } else if (writes(node) && !after_split_[id]) {
      renamed[id] = renamed[node.operands[0]];
    } else {
      renamed[id] = builder.add(with_operands(node, renamed));
      if (!node.is<Store>() || node.as<Store>().into) continue;
      builder.output(renamed[id]);
      merge.merge_tensors.push_back(output_location(id));
    }
  }
  merge.graph = std::move(builder).finish();
  return merge;
}

}  // namespace fusewright
