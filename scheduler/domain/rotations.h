// Peephole for rotary embeddings. A concatenation of two equal-sized slices of one tensor, such as cat(-x2,
// x1), becomes one load at a computed index, in place of two guarded loads.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "ir/graph.h"

namespace fusewright {

struct Rotation {
  NodeId source = 0;
  Indices at;  // of the source, over the concatenation's axes
  // For each half, the casts and unary maps that are applied to the source, in order.
  std::array<std::vector<NodeId>, 2> ops;
};

std::optional<Rotation> find_rotation(const Graph& graph, const Node& concat);

}  // namespace fusewright
