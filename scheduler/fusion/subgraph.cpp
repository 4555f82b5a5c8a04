#include "scheduler/fusion/subgraph.h"

#include <algorithm>
#include <queue>
#include <set>

#include "ir/address.h"
#include "ir/builder.h"
#include "scheduler/passes/layouts.h"

namespace fusewright {
namespace {

// The members, the cut points that they read, and all nodes in between, in topological order.
std::vector<NodeId> nodes_reached(const Graph& graph, const CutPoints& cut_points,
                                  const std::vector<NodeId>& members) {
  std::vector<NodeId> nodes;
  for (std::priority_queue<NodeId> pending(members.begin(), members.end()); !pending.empty();) {
    const NodeId id = pending.top();
    pending.pop();
    if (!nodes.empty() && nodes.back() == id) continue;
    nodes.push_back(id);
    if (cut_points.is_cut_point[id] && !std::ranges::binary_search(members, id)) continue;
    for (const NodeId operand : graph[id].operands) pending.push(operand);
    const auto* store = std::get_if<Store>(&graph[id].operation);
    if (store != nullptr && store->into) pending.push(graph.inputs[*store->into]);
  }
  std::ranges::reverse(nodes);
  return nodes;
}

// The random stream constants to pass by value, so that kernels which differ only in them share code. A
// single stream is faster as a literal.
std::vector<NodeId> streams_to_pass(const Graph& graph, const CutPoints& cut_points) {
  std::set<NodeId> streams;
  for (const Node& node : graph.nodes) {
    if (!node.is<Random>()) continue;
    const NodeId stream = node.operands[1];
    if (graph[stream].is<Constant>() && !cut_points.is_cut_point[stream]) streams.insert(stream);
  }
  if (streams.size() < 2) return {};
  return {streams.begin(), streams.end()};
}

std::vector<bool> cut_points_without_memory(const Graph& graph, const CutPoints& cut_points) {
  std::vector<bool> marked(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id)
    marked[id] = cut_points.is_cut_point[id] && !is_memory(graph, id);
  return marked;
}

}  // namespace

SubgraphExtractor::SubgraphExtractor(const Graph& graph, const CutPoints& cut_points)
    : graph_(graph),
      cut_points_(cut_points),
      natural_(natural_strides(graph, cut_points_without_memory(graph, cut_points))),
      passed_streams_(streams_to_pass(graph, cut_points)) {}

const Shape& SubgraphExtractor::strides(NodeId cut_point) const {
  const NodeId backing = cut_points_.backing[cut_point];
  return is_memory(graph_, backing) ? memory_strides(graph_, backing) : natural_[backing];
}

Input SubgraphExtractor::input_for(NodeId source) const {
  if (!cut_points_.is_cut_point[source]) return {.by_value = true};
  const Node& owner = graph_[buffer_owner(graph_, source)];
  return owner.is<Input>() ? owner.as<Input>() : Input{.strides = strides(source)};
}

Subgraph SubgraphExtractor::extract(const std::vector<NodeId>& members) const {
  const std::vector<NodeId> reached = nodes_reached(graph_, cut_points_, members);
  Subgraph subgraph;
  Builder builder(length(reached) + length(members));
  std::vector<NodeId> copies(reached.size(), -1);
  const auto copy_of = [&](NodeId id) -> NodeId& {
    return copies[std::ranges::lower_bound(reached, id) - reached.begin()];
  };
  const auto local = [&](NodeId id) {
    NodeId& copy = copy_of(id);
    if (copy >= 0) return copy;
    subgraph.tensors.push_back(cut_points_.backing[id]);
    return copy = builder.input(graph_[id].dtype, graph_[id].shape, input_for(id));
  };
  const auto is_member = [&](NodeId id) { return std::ranges::binary_search(members, id); };
  std::vector<NodeId> outputs;
  for (const NodeId id : reached) {
    if (cut_points_.is_cut_point[id] && !is_member(id)) continue;
    subgraph.nodes.push_back(id);
    if (std::ranges::binary_search(passed_streams_, id)) continue;
    Node node = graph_[id];
    for (NodeId& operand : node.operands) operand = local(operand);
    auto* store = std::get_if<Store>(&node.operation);
    const bool is_output = store != nullptr && !store->into;
    if (store != nullptr && store->into) {
      store->into = builder[local(graph_.inputs[*store->into])].as<Input>().position;
    }
    if (store != nullptr) store->fresh = true;
    const NodeId copy = copy_of(id) = builder.add(std::move(node));
    const bool is_read_elsewhere = cut_points_.is_cut_point[id] && cut_points_.backing[id] == id &&
                                   !is_memory(graph_, id) &&
                                   !std::ranges::all_of(cut_points_.readers[id], is_member);
    if (!is_output && !is_read_elsewhere) continue;
    builder.output(is_output ? copy : builder.store(copy, strides(id)));
    outputs.push_back(id);
  }
  subgraph.tensors.insert(subgraph.tensors.end(), outputs.begin(), outputs.end());
  subgraph.graph = std::move(builder).finish();
  return subgraph;
}

}  // namespace fusewright
