#pragma once

#include <functional>
#include <vector>

#include "ir/builder.h"

namespace fusewright {

// Gets a node's old id, the node with its operands renumbered, and the new ids so far. Gives its new id.
using Replacement = std::function<NodeId(Builder&, NodeId, Node, const std::vector<NodeId>&)>;

// By node: whether it is an input, or an output or an effect depends on it.
std::vector<bool> live_nodes(const Graph& graph);
// Copies the live nodes.
Graph rewrite(const Graph& graph, const Replacement& replace);
// Moves them instead, so `replace` must not look at the graph.
Graph rewrite(Graph&& graph, const Replacement& replace);
Graph without_dead_nodes(Graph graph);

}  // namespace fusewright
