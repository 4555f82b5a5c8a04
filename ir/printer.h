// Prints graphs and nodes, for plans, error messages and tests.
#pragma once

#include <string>

#include "ir/graph.h"

namespace fusewright {

// The name of the node's operation, such as "exp", "sum" or "view".
std::string operation_name(const Node& node);
std::string node_text(const Graph& graph, NodeId id);
std::string graph_text(const Graph& graph);

}  // namespace fusewright
