// The skeleton of a graph pass: rebuild the live nodes in order, and let a callback replace each.
#pragma once

#include <functional>
#include <vector>

#include "ir/builder.h"

namespace fusewright {

// Takes a node's old id, the node with its operands renumbered, and the map from old to new ids so far.
// Returns the id of its replacement.
using Replacement = std::function<NodeId(Builder&, NodeId, Node, const std::vector<NodeId>&)>;

// For each node, whether it is an input, or an output or a side effect depends on it.
std::vector<bool> live_nodes(const Graph& graph);
// Copies the live nodes.
Graph rewrite(const Graph& graph, const Replacement& replace);
// Moves the nodes out instead, so `replace` must not read the old graph.
Graph rewrite(Graph&& graph, const Replacement& replace);
Graph without_dead_nodes(Graph graph);

}  // namespace fusewright
