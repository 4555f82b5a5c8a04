#pragma once

#include <functional>
#include <vector>

#include "ir/builder.h"

namespace fusewright {

// Gets a node's old id, the node with its operands renumbered, and the new ids so far. Gives its new id.
using Replacement = std::function<NodeId(Builder&, NodeId, Node, const std::vector<NodeId>&)>;

// Copies the nodes that an output or an effect depends on, and every input.
Graph rewrite(const Graph& graph, const Replacement& replace);
Graph without_dead_nodes(const Graph& graph);

}  // namespace fusewright
