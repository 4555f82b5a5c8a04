#include "runtime/cpu/rewrites.h"

#include <algorithm>
#include <utility>

#include "ir/passes/sort_keys.h"
#include "ir/rewrite.h"
#include "ir/sorts.h"
#include "scheduler/passes/layouts.h"

namespace fusewright::cpu {
namespace {

// A kernel computes every operand of a concatenation at every point. Past this many, a copy is cheaper.
constexpr int kMaxSelectedOperands = 4;

// Each value goes to its row. Those outside all rows go to two extra ones, at either end.
NodeId segments_as_scatter(Builder& b, const Node& node) {
  const Op combine = node.as<Segments>().combine;
  const NodeId splits = node.operands[1];
  const Shape sizes = b.shape(node.operands[0]);
  const int64_t rows = node.shape[0];
  // A scatter keeps its totals in their own type, in which a long row would lose its later terms.
  const DType wide = is_floating(node.dtype) && combine == Op::Add ? DType::Float64 : node.dtype;
  const NodeId targets =
      b.view(b.cast(b.search(splits, sizes[0]), DType::Int64), sizes, {Index::variable(0, sizes[0])});
  const NodeId totals = b.scatter(
      b.constant(identity_of(combine, wide), wide, {rows + 2, sizes[1]}), b.cast(node.operands[0], wide),
      {targets}, {{Index::variable(2, rows + 2), Index::variable(1, sizes[1])}, {rows + 2}, combine});
  // The lengths are there for their check of the splits.
  const NodeId lengths = b.row_extents(splits, sizes[0], "segment_reduce").lengths;
  const NodeId has_values = b.view(b.cast(lengths, DType::Bool), node.shape, {Index::variable(0, rows)});
  return b.map(Op::Where, {has_values, b.cast(b.slice(totals, 0, 1, rows), node.dtype),
                           b.constant(identity_of(combine, node.dtype), node.dtype, node.shape)});
}

// The kernel before a sort stores its keys, with each row contiguous.
NodeId sort_of_stored_keys(Builder& b, const Node& node) {
  const ArgSort how = node.as<ArgSort>();
  const NodeId keys = order_keys(b, node.operands[0], how.descending);
  Shape sizes = b.shape(keys);
  const int64_t size = std::exchange(sizes[how.axis], 1);
  Shape strides = row_major_strides(sizes);
  for (int64_t& stride : strides) stride *= size;
  strides[how.axis] = 1;
  return argsort(b, b.store(keys, strides), {how.axis}, node.shape[how.axis]);
}

// For each node, whether it is a concatenation of many operands that anything but a store uses.
std::vector<bool> wide_concats(const Graph& graph) {
  std::vector<bool> is_wide(graph.size());
  for (const Node& user : graph.nodes) {
    if (user.is<Store>() && !user.as<Store>().into) continue;
    for (const NodeId id : user.operands)
      is_wide[id] = graph[id].is<Concat>() && length(graph[id].operands) > kMaxSelectedOperands;
  }
  return is_wide;
}

}  // namespace

Graph rewritten_for_cpu(Graph graph) {
  const std::vector<bool> is_wide = wide_concats(graph);
  if (std::ranges::count(is_wide, true) == 0 && std::ranges::none_of(graph.nodes, &Node::is<Segments>) &&
      std::ranges::none_of(graph.nodes, is_sort))
    return graph;
  const std::vector<Shape> strides = natural_strides(graph, is_wide);
  return without_dead_nodes(rewrite(std::move(graph), [&](Builder& b, NodeId id, Node node, auto&) {
    if (node.is<Segments>()) return segments_as_scatter(b, node);
    if (node.is<ArgSort>()) return sort_of_stored_keys(b, node);
    const NodeId value = b.add(std::move(node));
    if (!is_wide[id]) return value;
    return b.add(
        {Store{.strides = strides[id], .ends_kernel = true}, b.dtype(value), b.shape(value), {value}});
  }));
}

}  // namespace fusewright::cpu
