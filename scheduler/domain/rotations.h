// A concatenation of two halves of one tensor, as in a rotary embedding, reads that tensor only once for
// each element, at an index that is arithmetic. It needs no guarded loads.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "ir/graph.h"

namespace fusewright {

struct Rotation {
  NodeId source = 0;
  Indices at;  // of the source, over the concatenation's axes
  // The casts and the maps of one operand that lead from the source to each half, in order.
  std::array<std::vector<NodeId>, 2> steps;
};

std::optional<Rotation> find_rotation(const Graph& graph, const Node& concat);

}  // namespace fusewright
