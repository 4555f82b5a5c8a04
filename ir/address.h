// Finds the nodes that are already in memory, and so can be output or passed to the host without a kernel.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace fusewright {

struct Address {
  NodeId memory = 0;  // an Input, a Store, a Scatter, or a Result of an Opaque
  Shape strides;
  int64_t offset = 0;  // in elements, from the memory node's element 0
};

// Whether the node is a buffer: one of the kinds that Address::memory lists.
bool is_memory(const Graph& graph, NodeId id);
const Shape& memory_strides(const Graph& graph, NodeId memory);
// A node is *addressable* if it is a memory node, or a view of one that strides and an offset can describe.
std::optional<Address> address_of(const Graph& graph, NodeId id);
// The address with which an Opaque gets this operand. The stride of an axis of size 1 places no element, so
// views and stores do not keep it. But PyTorch reads a memory format from it, so the callee's is put back.
Address argument_address(const Graph& graph, const Node& call, int position);

}  // namespace fusewright
