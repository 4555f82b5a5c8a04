#include "scheduler/passes/recomputation.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "ir/contraction.h"
#include "scheduler/domain/axes.h"

namespace fusewright {
namespace {

constexpr int kMaxRecomputedNodes = 200;

bool is_pairwise_sum(const Graph& graph, const Node& node) {
  const auto is_small = [&](NodeId input) {
    return node.elements() / kMinPairwiseRatio >= graph[input].elements();
  };
  return node.is<Reduce>() && node.as<Reduce>().reducer == Reducer::Sum &&
         node.as<Reduce>().axes.size() == 1 && !is_contraction(node) &&
         std::ranges::all_of(graph.inputs, is_small);
}

// A `source` indexes a node. Its variables are the axes of `places` and then the place, as in a Gather.
// Inside a sum, one more runs over the terms.
class Recomputation {
 public:
  Recomputation(Builder& b, NodeId places, const Gather& how, bool may_sum_again)
      : b_(b), places_(places), sizes_(b.shape(places)), how_(how), may_sum_again_(may_sum_again) {}
  // Here the place is a function of the result's axes, so that views take the place of gathers.
  Recomputation(Builder& b, Shape sizes, Index place, const Gather& how)
      : b_(b), known_place_(std::move(place)), sizes_(std::move(sizes)), how_(how), may_sum_again_(true) {}

  // `terms` is the length of the sum that the node is inside, or 0.
  NodeId at(NodeId id, const Indices& source, int64_t terms) {
    const std::tuple key(id, source, terms);
    if (const auto known = known_.find(key); known != known_.end()) return known->second;
    return known_[key] = compute(id, source, terms);
  }

 private:
  int place() const { return length(sizes_); }

  NodeId compute(NodeId id, Indices source, int64_t terms) {
    Node node = b_[id];
    const bool varies = std::ranges::any_of(source, [&](const Index& index) { return index.uses(place()); });
    if (!varies || ++nodes_ > kMaxRecomputedNodes) return read(id, source, terms, varies);
    if (node.is<View>()) return at(node.operands[0], substitute(node.as<View>().source, source), terms);
    if (terms == 0 && may_sum_again_ && is_pairwise_sum(b_.graph(), node)) {
      const int axis = node.as<Reduce>().axes[0];
      terms = b_.shape(node.operands[0])[axis];
      source[axis] = Index::variable(place() + 1, terms);
      return b_.reshape(b_.reduce(Reducer::Sum, at(node.operands[0], source, terms), {place()}), sizes_);
    }
    if (!node.is<Map>() && !node.is<Cast>() && !node.is<Constant>()) return read(id, source, terms, varies);
    for (NodeId& operand : node.operands) operand = at(operand, source, terms);
    node.shape = shape_in(terms);
    return b_.add(std::move(node));
  }

  Shape shape_in(int64_t terms) const {
    Shape sizes = sizes_;
    if (terms > 0) sizes.push_back(terms);
    return sizes;
  }

  NodeId read(NodeId id, const Indices& source, int64_t terms, bool varies) {
    const Shape sizes = shape_in(terms);
    Indices variables = axis_variables(sizes);
    variables.insert(variables.begin() + place(),
                     known_place_.value_or(Index::variable(length(sizes), how_.limits[0])));
    const Indices own = substitute(source, variables);
    if (!varies || known_place_) return b_.view(id, sizes, own);
    return b_.gather(id, {b_.view(places_, sizes, axis_variables(sizes_))}, {own, how_.limits});
  }

  Builder& b_;
  NodeId places_ = -1;
  std::optional<Index> known_place_;
  Shape sizes_;
  const Gather& how_;
  bool may_sum_again_;
  int nodes_ = 0;
  std::map<std::tuple<NodeId, Indices, int64_t>, NodeId> known_;
};

// The value, and all that leads to it through elementwise operations, views and pairwise sums.
struct Expression {
  bool has_pairwise_sum = false;
  int64_t source_bytes = 0;  // of the tensors that it reads
};

Expression expression_of(const Builder& b, NodeId value) {
  Expression found;
  std::vector<bool> leads(value + 1);
  leads[value] = true;
  for (NodeId id = value; id >= 0; --id) {
    const Node& node = b[id];
    if (!leads[id] || node.is<Constant>() || node.is<Iota>()) continue;
    const bool is_pairwise = is_pairwise_sum(b.graph(), node);
    found.has_pairwise_sum |= is_pairwise;
    if (is_pairwise || node.is<Map>() || node.is<Cast>() || node.is<View>()) {
      for (const NodeId operand : node.operands) leads[operand] = true;
    } else {
      found.source_bytes += node.bytes();
    }
  }
  return found;
}

}  // namespace

NodeId recomputed_at(Builder& b, NodeId value, NodeId places, const Gather& how, bool may_sum_again) {
  return Recomputation(b, places, how, may_sum_again).at(value, how.source, 0);
}

NodeId recomputed_in_chunks(Builder& b, NodeId matrix, const Shape& sizes, int64_t stride) {
  const Indices axes = axis_variables(sizes);
  const int64_t size = b.shape(matrix)[1];
  const Gather how{{axes[0], Index::variable(length(sizes), size)}, {size}};
  return Recomputation(b, sizes, axes[1] * stride + axes[2], how).at(matrix, how.source, 0);
}

int64_t source_bytes(const Builder& b, NodeId value) { return expression_of(b, value).source_bytes; }

bool has_pairwise_sum(const Builder& b, NodeId value) { return expression_of(b, value).has_pairwise_sum; }

}  // namespace fusewright
