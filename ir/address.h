// Where a node's elements lie, for nodes that need no kernel of their own to be in memory.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace fusewright {

struct Address {
  NodeId memory = 0;  // an Input, a Store, a Scatter, or a Result of an Opaque
  Shape strides;
  int64_t offset = 0;  // in elements, from the memory node's element 0
};

bool is_memory(const Graph& graph, NodeId id);
const Shape& memory_strides(const Graph& graph, NodeId memory);
// A node is addressable if it is a memory node, or a view of one that strides can describe.
std::optional<Address> address_of(const Graph& graph, NodeId id);

}  // namespace fusewright
