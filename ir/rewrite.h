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
// Uses up its own graph, so a caller whose `replace` reads the old graph passes a copy.
Graph rewrite(Graph graph, const Replacement& replace);
Graph without_dead_nodes(Graph graph);

}  // namespace fusewright
