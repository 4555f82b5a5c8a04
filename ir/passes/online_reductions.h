// Recognizes online reductions. Softmax and variance arrive as two reductions, the second of which needs the
// first's result. Online softmax and Welford-style updates compute both in one pass over the data.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "ir/graph.h"

namespace fusewright {

struct OnlineReduction {
  Reduce how;
  std::vector<NodeId> operands;
};

// Matches a node that is sum((v - mean v)^2) or sum(exp(v - max v)), which is then the second result. The
// exponential may have base 2, a positive constant factor or divisor in its exponent, and a weight.
std::optional<OnlineReduction> match_online_reduction(const Graph& graph, NodeId id);

// A node, and the index at which each term of a reduction reads it.
struct TermSource {
  NodeId node = 0;
  Indices at;
};

// A float32 sum of the weights exp(rate * (scores - shift)), which are then multiplied or divided by each of
// `factors`. The shift is computed from the max of the scores. It and the factors are the same for all terms.
struct SoftmaxSum {
  double rate = 1;
  TermSource scores;
  TermSource shift;
  std::vector<std::pair<Op, TermSource>> factors;
  // If set, the sum is a product: each weight is rounded to 16 bits, and multiplies an element of this node.
  std::optional<NodeId> values;
};

std::optional<SoftmaxSum> match_softmax_sum(const Graph& graph, NodeId id);

}  // namespace fusewright
