#include "ir/rewrite.h"

namespace fusewright {
namespace {

std::vector<bool> live_nodes(const Graph& graph) {
  std::vector<bool> live(graph.size());
  for (const Output& output : graph.outputs) live[output.node] = true;
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    if (!live[id] && !graph[id].is<Input>() && !has_effect(graph, id)) continue;
    live[id] = true;
    for (const NodeId operand : graph[id].operands) live[operand] = true;
  }
  return live;
}

}  // namespace

Graph rewrite(const Graph& graph, const Replacement& replace) {
  const std::vector<bool> live = live_nodes(graph);
  Builder builder;
  std::vector<NodeId> renamed(graph.size(), -1);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!live[id]) continue;
    Node node = graph[id];
    for (NodeId& operand : node.operands) operand = renamed[operand];
    renamed[id] = replace(builder, id, std::move(node), renamed);
  }
  Graph result = std::move(builder).finish();
  for (const Output& output : graph.outputs) result.outputs.push_back({renamed[output.node], output.strides});
  return result;
}

Graph without_dead_nodes(const Graph& graph) {
  return rewrite(graph,
                 [](Builder& builder, NodeId, Node node, auto&) { return builder.add(std::move(node)); });
}

}  // namespace fusewright
