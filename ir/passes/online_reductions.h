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

// Matches sum((v - mean v)^2) and sum(exp(v - max v)). The node is then the reduction's second result. The
// exponential may have base 2, a positive constant factor or divisor in its exponent, and a weight.
std::optional<OnlineReduction> match_online_reduction(const Graph& graph, NodeId id);

}  // namespace fusewright
