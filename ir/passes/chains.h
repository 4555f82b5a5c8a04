// A *chain* is two products with a softmax between them, as in attention. The *inner* product gives the
// scores. The *outer* one sums along the softmax's axis, with the exponentials of the scores as weights.
//
// As it is written, a chain needs all its scores before its first weight. In *one-pass form* the outer
// product is an online reduction (ir/combiners.h) of the scores and the values, and what normalises the
// weights is applied to its result. That form has no place where the weights could be rounded to 16 bits, so
// it drops this one rounding. docs/attention.md says what follows from that.
#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"

namespace fusewright {

struct ChainNodes {
  NodeId inner = 0;
  NodeId outer = 0;
  std::vector<NodeId> sums;  // of the same exponentials, with no values
};

std::vector<ChainNodes> find_chains(const Graph& graph);

// The graph with its chain in one-pass form. Nothing unless it has exactly one.
std::optional<Graph> in_one_pass_form(const Graph& graph);

// Whether the node is the outer product of a chain in one-pass form.
inline bool is_online_product(const Node& node) {
  return node.is<Reduce>() && node.as<Reduce>().combiner().max_weight > 0;
}
bool has_online_product(const Graph& graph);

}  // namespace fusewright
