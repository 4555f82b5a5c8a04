// Liveness analysis, and the rebuilding of a graph node by node.
#include "ir/rewrite.h"

namespace fusewright {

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

Graph rewrite(Graph graph, const Replacement& replace) {
  const std::vector<bool> live = live_nodes(graph);
  Builder builder(graph.size());
  std::vector<NodeId> renamed(graph.size(), -1);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!live[id]) continue;
    Node& node = graph.nodes[id];
    for (NodeId& operand : node.operands) operand = renamed[operand];
    builder.set_origin(node.origin);
    renamed[id] = replace(builder, id, std::move(node), renamed);
  }
  Graph result = std::move(builder).finish();
  for (const Output& output : graph.outputs) result.outputs.push_back({renamed[output.node], output.strides});
  return result;
}

// Compacts in place. Renumbering cannot make two nodes equal, so this needs no Builder for CSE.
Graph without_dead_nodes(Graph graph) {
  const std::vector<bool> live = live_nodes(graph);
  std::vector<NodeId> renamed(graph.size(), -1);
  int count = 0;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!live[id]) continue;
    for (NodeId& operand : graph.nodes[id].operands) operand = renamed[operand];
    if (count != id) graph.nodes[count] = std::move(graph.nodes[id]);
    renamed[id] = count++;
  }
  graph.nodes.resize(count);
  for (NodeId& input : graph.inputs) input = renamed[input];
  for (Output& output : graph.outputs) output.node = renamed[output.node];
  return graph;
}

}  // namespace fusewright
