// Recognizes online reductions. Softmax and variance arrive as two reductions, the second of which needs the
// first's result. Online softmax and Welford-style updates compute both in one pass over the data.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace fusewright {

struct OnlineReduction {
  Reducer reducer = Reducer::MaxSumExp;
  NodeId value = 0;  // v, the operand
};

// Matches sum(exp(v - max v)) and sum((v - mean v)^2). The node is then the reducer's second result.
std::optional<OnlineReduction> match_online_reduction(const Graph& graph, NodeId id);

}  // namespace fusewright
