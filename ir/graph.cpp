// Hashes of nodes and graphs, and queries on single nodes.
#include "ir/graph.h"

namespace fusewright {
namespace {

size_t hash_all(size_t seed, const auto& numbers) {
  for (const auto number : numbers) seed = mix_hash(seed, static_cast<size_t>(number));
  return seed;
}

// Hashes only the attributes that commonly tell nodes with the same operands apart. Equality compares the
// rest.
size_t attribute_hash(const Node& node) {
  if (node.is<Input>()) return hash_all(node.as<Input>().position, node.as<Input>().strides);
  if (node.is<Constant>()) return node.as<Constant>().value.bits(DType::Float64);
  if (node.is<Map>()) return static_cast<size_t>(node.as<Map>().op);
  if (node.is<Reduce>())
    return hash_all(static_cast<size_t>(node.as<Reduce>().reducer), node.as<Reduce>().axes);
  if (node.is<Result>()) return node.as<Result>().position;
  size_t seed = 0;
  if (node.is<View>()) {
    for (const Index& index : node.as<View>().source) seed = mix_hash(seed, index.hash());
  }
  return seed;
}

}  // namespace

size_t Node::hash() const {
  const size_t seed =
      mix_hash(mix_hash(operation.index(), static_cast<size_t>(dtype)), attribute_hash(*this));
  return hash_all(hash_all(seed, shape), operands);
}

size_t Graph::hash() const {
  size_t seed = 0;
  for (const Node& node : nodes) seed = mix_hash(seed, node.hash());
  return seed;
}

std::optional<NodeId> table_of(const Node& node) {
  if (node.is<Segments>()) return node.operands[1];
  if (node.is<RowSearch>() || node.is<Fold>()) return node.operands[0];
  return std::nullopt;
}

std::string_view failure_of(const Node& node) {
  if (node.is<Gather>()) return node.as<Gather>().failure;
  return node.is<Scatter>() ? node.as<Scatter>().failure : std::string_view();
}

NodeId buffer_owner(const Graph& graph, NodeId id) {
  while (graph[id].is<Scatter>()) id = graph[id].operands[0];
  return id;
}

std::optional<int> overwritten_input(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  if (node.is<Store>()) return node.as<Store>().into;
  const Node& owner = graph[buffer_owner(graph, id)];
  return node.is<Scatter>() && owner.is<Input>() ? std::optional(owner.as<Input>().position) : std::nullopt;
}

bool has_effect(const Graph& graph, NodeId id) {
  const bool is_check = graph[id].is<Store>() && graph[id].as<Store>().is_check;
  return is_check || graph[id].is<Opaque>() || overwritten_input(graph, id);
}

}  // namespace fusewright
