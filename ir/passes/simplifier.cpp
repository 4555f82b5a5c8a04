// Two rewrites: merging reductions of one value, and eliminating redundant stores.
#include "ir/passes/simplifier.h"

#include <map>
#include <tuple>

#include "ir/address.h"
#include "ir/builder.h"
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
    if (!live[id]) continue;
    const Node& node = graph[id];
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
    if (!reduction.is<Reduce>() || (!is_first && reduction.as<Reduce>().combiner().is_online())) {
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

// Finds the stores that can reuse other memory: an equal store's, or a scatter's.
class StoreSharing {
 public:
  explicit StoreSharing(const Graph& graph) : graph_(graph), returned_(graph.size()), taken_(graph.size()) {
    for (const Output& output : graph.outputs) {
      if (const auto address = address_of(graph, output.node)) returned_[address->memory] = true;
    }
    for (NodeId id = 0; id < graph.size(); ++id) {
      if (graph[id].is<Scatter>()) taken_[graph[id].operands[0]] = true;
    }
    for (NodeId id = 0; id < graph.size(); ++id) {
      const auto* store = std::get_if<Store>(&graph[id].operation);
      if (store != nullptr && !store->into && !store->ends_kernel && !taken_[id]) share(id);
    }
  }

  // Maps each such store to the node that replaces it.
  std::map<NodeId, NodeId> replacements() && { return std::move(replacements_); }

 private:
  void share(NodeId id) {
    const NodeId value = graph_[id].operands[0];
    const Shape& strides = graph_[id].as<Store>().strides;
    std::vector<NodeId>& holders = holders_[value];
    if (holders.empty() && graph_[value].is<Scatter>()) holders.push_back(value);
    for (const NodeId holder : holders) {
      // The caller may modify an output, so two outputs must not end up sharing memory.
      if (!has_layout(holder, strides) || (returned_[id] && returned_[holder])) continue;
      replacements_[id] = holder;
      returned_[holder] = returned_[holder] || returned_[id];
      return;
    }
    holders.push_back(id);
  }

  bool has_layout(NodeId memory, const Shape& strides) const {
    return same_layout(graph_[memory].shape, memory_strides(graph_, memory), strides);
  }

  const Graph& graph_;
  std::vector<bool> returned_;
  std::vector<bool> taken_;                        // the base of a scatter, which modifies it
  std::map<NodeId, std::vector<NodeId>> holders_;  // value -> the memory nodes that hold it
  std::map<NodeId, NodeId> replacements_;
};

}  // namespace

Graph simplify(const Graph& graph, bool forms_online_reductions) {
  Graph merged = without_dead_nodes(merge_reductions(graph, forms_online_reductions));
  const std::map<NodeId, NodeId> replacements = StoreSharing(merged).replacements();
  if (replacements.empty()) return merged;
  return rewrite(std::move(merged), [&](Builder& builder, NodeId id, Node node, const auto& renamed) {
    const auto replacement = replacements.find(id);
    return replacement == replacements.end() ? builder.add(std::move(node)) : renamed[replacement->second];
  });
}

}  // namespace fusewright
