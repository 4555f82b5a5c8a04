// Frameworks deliver a softmax's or a variance's two reductions in pieces. Paired, they need one pass.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace fusewright {

struct Pairing {
  Reducer reducer = Reducer::MaxSumExp;
  NodeId value = 0;
};

// If the node is sum(exp(v - max v)) or sum((v - mean v)^2), the reducer whose second result it is.
std::optional<Pairing> find_pairing(const Graph& graph, NodeId id);

}  // namespace fusewright
