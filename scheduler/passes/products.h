// Replaces a library's matrix products (Opaque::is_product) by contractions, which fuse with their producers
// and consumers. That pays where one operand is thin, so that the product is bound by memory.
#pragma once

#include <string>

#include "ir/graph.h"
#include "scheduler/device.h"
#include "scheduler/tile.h"

namespace fusewright {

// Why the product that this call computes stays with its library. Empty if it should be generated.
std::string why_not_generated(const Graph& graph, NodeId call, const Device& device, Order order);

Graph with_generated_products(Graph graph, const Device& device, Order order);

}  // namespace fusewright
