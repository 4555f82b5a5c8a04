#include "scheduler/passes/order_statistics.h"

#include <algorithm>
#include <map>

#include "ir/passes/formula.h"
#include "ir/passes/sort_keys.h"
#include "ir/rewrite.h"
#include "ir/sorts.h"
#include "scheduler/passes/sort_costs.h"

namespace fusewright {
namespace {

using namespace formula;

// A pass over the row counts against 2^kCountedBits - 1 thresholds, and so settles this many bits.
constexpr int kCountedBits = 2;
// A row of up to this length is sorted sooner than counted.
constexpr int64_t kLongestSortedRow = 4096;
// A top-k up to this k is quicker than finding one order statistic.
constexpr int64_t kLargestQuickTopK = 32;
// For more order statistics of one row than this, a sort is quicker.
constexpr int kMaxRanks = 3;

// The greatest key with at most `rank` keys below it. Keys fit a signed integer of `bits`.
Real key_by_counting(Builder& b, const Real& keys, int bits, const Real& rank, int axis) {
  const int64_t least = INT64_MIN >> (64 - bits);
  Real found(b, b.constant(Scalar::integer(least), keys.dtype(), b.shape(rank.id())));
  for (int left = bits; left > 0;) {
    const int width = std::min(left, kCountedBits);
    left -= width;
    Real threshold = found;
    for (int digit = 1; digit < 1 << width; ++digit) {
      threshold = threshold + (int64_t{1} << left);
      const Real is_below = keys < Real(b, b.broadcast(threshold.id(), b.shape(keys.id())));
      const Real below(b, b.reduce(Reducer::Sum, is_below.to(DType::Int32).id(), {axis}));
      found = where(below > rank, found, threshold);
    }
  }
  return found;
}

NodeId order_statistic(Builder& b, NodeId values, const ArgSort& sort, const Node& gather,
                       const Device& device) {
  const DType type = b.dtype(values);
  const Shape sizes = b.shape(values);
  const FloatKeys floats{type, sort.descending, /*equates_zeros=*/false};
  const NodeId keys = is_floating(type) ? floats.encode(b, values) : order_keys(b, values, sort.descending);
  // An unsigned type needs one more bit, for the sign.
  const int bits =
      is_floating(type) ? floats.bits() : info(type).bits + (lowest(type).as_integer() == 0 ? 1 : 0);
  const Real given(b, gather.operands[1]);
  const auto& how = gather.as<Gather>();
  const NodeId rank =
      b.cast(b.checked(given.id(), ((given >= 0) & (given < how.limits[0])).id(), how.failure), DType::Int32);
  NodeId key = -1;
  if (can_select(sizes[sort.axis], device)) {
    const Sort search{sort.axis, Sort::Kind::Rank, std::min(bits, 32)};
    const NodeId found = b.add({search, b.dtype(keys), sizes, {keys, b.broadcast(rank, sizes)}});
    key = b.reduce(Reducer::Min, found, {sort.axis});
  } else {
    key = key_by_counting(b, {b, keys}, bits, {b, rank}, sort.axis).id();
  }
  return is_floating(type) ? floats.decode(b, key) : b.cast(order_keys(b, key, sort.descending), type);
}

// Whether the node gathers one element from each row of its source.
bool takes_one_of_each(const Graph& graph, const Node& node, int axis) {
  if (!node.is<Gather>() || node.operands.size() != 2) return false;
  Shape sizes = graph[node.operands[0]].shape;
  const Gather along = gather_along(sizes, axis, 1);
  sizes[axis] = 1;
  return node.shape == sizes && node.as<Gather>().source == along.source;
}

// The gathers to replace, each with its ArgSort.
std::map<NodeId, NodeId> find_order_statistics(const Graph& graph, const Device& device) {
  std::vector<std::vector<NodeId>> users(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (const NodeId operand : graph[id].operands) users[operand].push_back(id);
  }
  std::map<NodeId, NodeId> found;
  for (NodeId sort = 0; sort < graph.size(); ++sort) {
    if (!graph[sort].is<ArgSort>() || users[sort].size() != 1) continue;
    const auto& how = graph[sort].as<ArgSort>();
    const Node& values = graph[graph[sort].operands[0]];
    const int64_t size = values.shape[how.axis];
    const NodeId sorted = users[sort][0];
    const bool pays = graph[sort].shape[how.axis] > kLargestQuickTopK && length(users[sorted]) <= kMaxRanks &&
                      (size > kLongestSortedRow || can_select(size, device));
    // A stable sort tells the two zeros apart by their positions.
    if (!pays || (how.stable && is_floating(values.dtype)) || sort_behind(graph, sorted) != sort) continue;
    const auto is_statistic = [&](NodeId user) {
      return graph[user].operands.back() != sorted && takes_one_of_each(graph, graph[user], how.axis);
    };
    if (!std::ranges::all_of(users[sorted], is_statistic)) continue;
    for (const NodeId user : users[sorted]) found[user] = sort;
  }
  return found;
}

}  // namespace

Graph lower_order_statistics(Graph graph, const Device& device) {
  if (std::ranges::none_of(graph.nodes, &Node::is<ArgSort>)) return graph;
  graph = without_dead_nodes(std::move(graph));
  const std::map<NodeId, NodeId> found = find_order_statistics(graph, device);
  if (found.empty()) return graph;
  return without_dead_nodes(rewrite(graph, [&](Builder& b, NodeId id, Node node, auto&) {
    if (!found.contains(id)) return b.add(std::move(node));
    const NodeId values = b[node.operands[0]].operands[0];
    return order_statistic(b, values, graph[found.at(id)].as<ArgSort>(), node, device);
  }));
}

}  // namespace fusewright
