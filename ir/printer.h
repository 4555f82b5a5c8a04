#pragma once

#include <string>

#include "ir/graph.h"

namespace fusewright {

// A word for the node's operation, such as "exp", "sum" or "view".
std::string operation_name(const Node& node);
std::string node_text(const Graph& graph, NodeId id);
std::string graph_text(const Graph& graph);

}  // namespace fusewright
