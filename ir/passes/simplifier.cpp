// Two rewrites: merging reductions of one value, and eliminating redundant stores.
#include "ir/passes/simplifier.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "ir/address.h"
#include "ir/builder.h"
#include "ir/contraction.h"
#include "ir/passes/online_reductions.h"
#include "ir/rewrite.h"

namespace fusewright {
namespace {

// Forms online reductions. A plain reduction that equals the first result of an online one is replaced by
// that result. An online reduction whose second result is dead becomes a plain one.
Graph merge_reductions(const Graph& graph, bool forms_online) {
  using Key = std::tuple<NodeId, std::vector<int>, Op>;
  const auto key = [](NodeId value, const Reduce& how) {
    return Key{value, how.axes, how.combiner().combine};
  };
  std::map<Key, Reduce>
      online;  // only those of one operand: a weight may come later than the plain reduction
  std::map<NodeId, OnlineReduction> matches;
  const std::vector<bool> live = live_nodes(graph);
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (!live[id] || is_contraction(node)) continue;
    if (const auto match = forms_online ? match_online_reduction(graph, id) : std::nullopt) {
      matches.emplace(id, *match);
      if (match->operands.size() == 1) online.emplace(key(match->operands[0], match->how), match->how);
    } else if (node.is<Result>() && node.as<Result>().position == 1 && graph[node.operands[0]].is<Reduce>()) {
      const Node& pair = graph[node.operands[0]];
      if (pair.operands.size() == 1)
        online.emplace(key(pair.operands[0], pair.as<Reduce>()), pair.as<Reduce>());
    }
  }
  return rewrite(graph, [&](Builder& builder, NodeId id, Node node, const std::vector<NodeId>& renamed) {
    if (node.is<Reduce>() && matches.contains(id)) {
      OnlineReduction& match = matches[id];
      for (NodeId& operand : match.operands) operand = renamed[operand];
      return builder.reduce_pair(match.how, match.operands).second;
    }
    const bool is_first = node.is<Result>() && node.as<Result>().position == 0;
    const Node& reduction = graph[is_first ? graph[id].operands[0] : id];
    if (!reduction.is<Reduce>() || is_contraction(reduction) ||
        (!is_first && reduction.as<Reduce>().combiner().is_online())) {
      return builder.add(std::move(node));
    }
    const auto& how = reduction.as<Reduce>();
    const NodeId value = renamed[reduction.operands[0]];
    if (const auto pair = online.find(key(reduction.operands[0], how)); pair != online.end()) {
      return builder.reduce_pair(pair->second, {value}).first;
    }
    return builder.reduce(plain_reducer(how.combiner().combine), value, how.axes);
  });
}

// Maps each store that can reuse other memory, an equal store's or a scatter's, to the node that replaces it.
std::map<NodeId, NodeId> find_redundant_stores(const Graph& graph) {
  std::vector<bool> returned(graph.size());
  for (const Output& output : graph.outputs) {
    if (const auto address = address_of(graph, output.node)) returned[address->memory] = true;
  }
  std::vector<bool> taken(graph.size());  // the base of a scatter, which modifies it
  for (const Node& node : graph.nodes) {
    if (node.is<Scatter>()) taken[node.operands[0]] = true;
  }
  std::map<NodeId, std::vector<NodeId>> holders_of;  // value -> the memory nodes that hold it
  std::map<NodeId, NodeId> replacements;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const auto* store = std::get_if<Store>(&graph[id].operation);
    if (store == nullptr || store->into || store->ends_kernel || taken[id]) continue;
    const NodeId value = graph[id].operands[0];
    std::vector<NodeId>& holders = holders_of[value];
    if (holders.empty() && graph[value].is<Scatter>()) holders.push_back(value);
    const auto holder = std::ranges::find_if(holders, [&](NodeId memory) {
      // The caller may modify an output, so two outputs must not end up sharing memory.
      return same_layout(graph[memory].shape, memory_strides(graph, memory), store->strides) &&
             !(returned[id] && returned[memory]);
    });
    if (holder == holders.end()) {
      holders.push_back(id);
    } else {
      replacements[id] = *holder;
      if (returned[id]) returned[*holder] = true;
    }
  }
  return replacements;
}

}  // namespace

Graph simplify(const Graph& graph, bool forms_online_reductions) {
  Graph merged = without_dead_nodes(merge_reductions(graph, forms_online_reductions));
  const std::map<NodeId, NodeId> replacements = find_redundant_stores(merged);
  if (replacements.empty()) return merged;
  return rewrite(std::move(merged), [&](Builder& builder, NodeId id, Node node, const auto& renamed) {
    const auto replacement = replacements.find(id);
    return replacement == replacements.end() ? builder.add(std::move(node)) : renamed[replacement->second];
  });
}

}  // namespace fusewright
