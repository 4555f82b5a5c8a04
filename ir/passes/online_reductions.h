// Recognizes online reductions. Softmax and variance arrive as two reductions, the second of which needs the
// first's result. Online softmax and Welford-style updates compute both in one pass over the data.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace fusewright {

struct OnlineReduction {
  Reduce how;
  std::vector<NodeId> operands;
};

// Matches a node that is sum((v - mean v)^2) or sum(exp(v - max v)), which is then the second result. The
// exponential may have base 2, a positive constant factor or divisor in its exponent, and a weight.
std::optional<OnlineReduction> match_online_reduction(const Graph& graph, NodeId id);

}  // namespace fusewright
