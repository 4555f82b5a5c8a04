#include "scheduler/piece.h"

#include <algorithm>
#include <map>
#include <set>

#include "ir/address.h"
#include "ir/builder.h"
#include "scheduler/layouts.h"

namespace fusewright {
namespace {

// The members, and the nodes between them and the anchors that they read.
std::set<NodeId> computed_nodes(const Graph& graph, const Anchors& anchors,
                                const std::vector<NodeId>& members) {
  std::set<NodeId> nodes(members.begin(), members.end());
  std::vector<NodeId> pending = members;
  while (!pending.empty()) {
    const NodeId id = pending.back();
    pending.pop_back();
    for (const NodeId operand : graph[id].operands) {
      if (!anchors.is_anchor[operand] && nodes.insert(operand).second) pending.push_back(operand);
    }
  }
  return nodes;
}

}  // namespace

PieceCutter::PieceCutter(const Graph& graph, const Anchors& anchors)
    : graph_(graph), anchors_(anchors), natural_(natural_strides(graph)) {}

const Shape& PieceCutter::strides(NodeId anchor) const {
  const NodeId home = anchors_.home[anchor];
  return is_memory(graph_, home) ? memory_strides(graph_, home) : natural_[home];
}

Piece PieceCutter::cut(const std::vector<NodeId>& members) const {
  Piece piece;
  Builder builder;
  std::map<NodeId, NodeId> renamed;
  const auto local = [&](NodeId id) {
    const auto [entry, is_new] = renamed.try_emplace(id);
    if (!is_new) return entry->second;
    const Node& node = graph_[id];
    piece.tensors.push_back(anchors_.home[id]);
    const Node& owner = graph_[node.is<Scatter>() ? node.operands[0] : id];
    Input facts = owner.is<Input>() ? owner.as<Input>() : Input{.strides = strides(id)};
    return entry->second = builder.input(node.dtype, node.shape, std::move(facts));
  };
  const auto is_member = [&](NodeId id) { return std::ranges::binary_search(members, id); };
  std::vector<NodeId> outputs;
  for (const NodeId id : computed_nodes(graph_, anchors_, members)) {
    Node node = graph_[id];
    for (NodeId& operand : node.operands) operand = local(operand);
    auto* store = std::get_if<Store>(&node.operation);
    const bool is_output = store != nullptr && !store->into;
    if (store != nullptr && store->into) {
      store->into = builder[local(graph_.inputs[*store->into])].as<Input>().position;
    }
    if (store != nullptr) store->fresh = true;
    const NodeId copy = renamed[id] = builder.add(std::move(node));
    piece.nodes.push_back(id);
    const bool is_wanted = anchors_.is_anchor[id] && anchors_.home[id] == id && !is_memory(graph_, id) &&
                           !std::ranges::all_of(anchors_.readers[id], is_member);
    if (!is_output && !is_wanted) continue;
    builder.output(is_output ? copy : builder.store(copy, strides(id)));
    outputs.push_back(id);
  }
  piece.tensors.insert(piece.tensors.end(), outputs.begin(), outputs.end());
  piece.graph = std::move(builder).finish();
  return piece;
}

}  // namespace fusewright
