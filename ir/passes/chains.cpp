#include "ir/passes/chains.h"

#include <algorithm>
#include <map>
#include <set>

#include "ir/passes/online_reductions.h"
#include "ir/rewrite.h"

namespace fusewright {
namespace {

// The largest sum of products from which the scores are computed element by element.
std::optional<NodeId> inner_product_of(const Graph& graph, NodeId scores) {
  std::optional<NodeId> largest;
  const auto size = [&](NodeId sum) {
    return std::pair(graph[sum].elements(), graph[graph[sum].operands[0]].elements());
  };
  for (std::set<NodeId> pending = {scores}; !pending.empty();) {
    const NodeId id = pending.extract(*pending.rbegin()).value();
    const Node& node = graph[id];
    if (node.elements() > graph[scores].elements()) continue;
    if (node.is<Map>() || node.is<Cast>() || node.is<View>())
      pending.insert(node.operands.begin(), node.operands.end());
    if (!node.is<Reduce>() || node.as<Reduce>().reducer != Reducer::Sum) continue;
    const auto* term = std::get_if<Map>(&graph[node.operands[0]].operation);
    if (term != nullptr && term->op == Op::Mul && (!largest || size(id) > size(*largest))) largest = id;
  }
  return largest;
}

// sum(exp(v - shift) * w) is sum(exp(v - max v) * w) * exp(max v - shift). In a row that is all -inf the last
// factor is NaN if the shift is the max, and 0 if the program chose a finite one, just as its weights were.
NodeId online_sum(Builder& builder, const Node& sum, const SoftmaxSum& parts,
                  const std::vector<NodeId>& renamed) {
  const auto read = [&](const TermSource& source, const Shape& sizes) {
    return builder.view(renamed[source.node], sizes, source.at);
  };
  const auto times = [&](NodeId value, double factor) {
    return factor == 1 ? value : builder.map(Op::Mul, {value, builder.constant_like(value, factor)});
  };
  const Reduce how{.reducer = parts.values ? Reducer::MaxScaledSumExp : Reducer::MaxSumExp,
                   .axes = sum.as<Reduce>().axes,
                   .rate = parts.rate,
                   .finishes = false};
  std::vector<NodeId> operands = {read(parts.scores, builder.shape(sum.operands[0]))};
  if (parts.values) operands.push_back(renamed[*parts.values]);
  auto [max, total] = builder.reduce_pair(how, operands);
  const NodeId excess = builder.map(Op::Sub, {max, read(parts.shift, sum.shape)});
  total = builder.map(Op::Mul, {total, builder.map(Op::Exp, {times(excess, parts.rate)})});
  for (const auto& [op, factor] : parts.factors) total = builder.map(op, {total, read(factor, sum.shape)});
  return parts.values ? times(total, 1 / how.combiner().max_weight) : total;
}

}  // namespace

std::vector<ChainNodes> find_chains(const Graph& graph) {
  std::map<NodeId, std::vector<NodeId>> sums;       // by their scores
  std::vector<std::pair<NodeId, NodeId>> products;  // with their scores
  for (NodeId id = 0; id < graph.size(); ++id) {
    const std::optional<SoftmaxSum> sum = match_softmax_sum(graph, id);
    if (sum && sum->values) products.emplace_back(id, sum->scores.node);
    if (sum && !sum->values) sums[sum->scores.node].push_back(id);
  }
  std::vector<ChainNodes> chains;
  for (const auto& [outer, scores] : products) {
    if (const std::optional<NodeId> inner = inner_product_of(graph, scores))
      chains.push_back({*inner, outer, sums[scores]});
  }
  return chains;
}

std::optional<Graph> in_one_pass_form(const Graph& graph) {
  const std::vector<ChainNodes> chains = find_chains(graph);
  if (chains.size() != 1) return std::nullopt;
  return without_dead_nodes(rewrite(graph, [&](Builder& builder, NodeId id, Node node, const auto& renamed) {
    const bool is_replaced = id == chains[0].outer || std::ranges::count(chains[0].sums, id) > 0;
    const std::optional<SoftmaxSum> parts = is_replaced ? match_softmax_sum(graph, id) : std::nullopt;
    return parts ? online_sum(builder, node, *parts, renamed) : builder.add(std::move(node));
  }));
}

bool has_online_product(const Graph& graph) { return std::ranges::any_of(graph.nodes, is_online_product); }

}  // namespace fusewright
