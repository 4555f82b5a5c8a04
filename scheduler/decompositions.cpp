#include "scheduler/decompositions.h"

#include <algorithm>
#include <map>

#include "ir/rewrite.h"
#include "scheduler/layouts.h"

namespace fusewright {
namespace {

// A reduced run of a power of two from a vector's length on lies on lanes as it is.
constexpr int64_t kVectorElements = 8;
constexpr int64_t kMaxShortRun = 64;
// The first step must leave this much less than it reads.
constexpr int64_t kMinShrinkage = 32;
constexpr int64_t kScanChunk = 8192;
// Chunks cost a second reading and two more launches, which only a row this long for each block repays.
constexpr int64_t kMinScanPerBlock = 32768;

// The reduction's contiguous axis, if it is short and kept axes lie between it and the other reduced ones.
std::optional<int> short_run(const Node& operand, const Reduce& how, const Shape& strides) {
  if (has_two_results(how.reducer) && second_op(how.reducer) == Op::Min) return std::nullopt;
  const auto inner = std::ranges::find(how.axes, 1, [&](int axis) { return strides[axis]; });
  if (inner == how.axes.end()) return std::nullopt;
  const int64_t run = operand.shape[*inner];
  int64_t others = 1;
  for (const int axis : how.axes) {
    if (strides[axis] == run) return std::nullopt;
    others *= axis == *inner ? 1 : operand.shape[axis];
  }
  const bool fills_lanes = run % kVectorElements == 0 && (run & (run - 1)) == 0;
  return run < kMaxShortRun && !fills_lanes && others >= kMinShrinkage ? std::optional(*inner) : std::nullopt;
}

std::vector<NodeId> reduce_in_two(Builder& b, const Node& node, int inner) {
  const NodeId value = node.operands[0];
  const Reducer reducer = node.as<Reduce>().reducer;
  std::vector<int> outer = node.as<Reduce>().axes;
  std::erase(outer, inner);
  const int64_t count = b[value].elements() / node.elements();
  if (!has_two_results(reducer))
    return merge_shares(b, reducer, {b.reduce(reducer, value, outer)}, {inner}, count);
  auto [centre, second] = b.reduce_pair(reducer, value, outer);
  if (reducer == Reducer::MaxSumExp) {
    const NodeId is_masked =
        b.map(Op::Eq, {centre, b.constant(lowest(node.dtype), node.dtype, b.shape(centre))});
    second = b.map(Op::Where, {is_masked, b.constant_like(second, 0), second});
  }
  const NodeId each =
      b.constant(Scalar::integer(count / b[value].shape[inner]), node.dtype, b.shape(centre), true);
  return merge_shares(b, reducer, {centre, second, each}, {inner}, count);
}

bool starves_device(const Node& node, const Shape& strides, const Device& device, Order order) {
  const auto [combine, axis] = node.as<Scan>();
  const int64_t rows = ceil_div(node.elements() / node.shape[axis], strides[axis] == 1 ? 1 : kVectorElements);
  const bool are_few = order == Order::Fixed || 2 * rows * device.max_cluster < device.multiprocessors;
  return combine != Op::LogAddExp && are_few && node.shape[axis] >= kMinScanPerBlock * device.max_cluster;
}

NodeId scan_in_chunks(Builder& b, const Node& node) {
  const auto [combine, axis] = node.as<Scan>();
  const auto identities = [&, combine = combine, axis = axis](Shape sizes, int64_t count) {
    sizes[axis] = count;
    return b.constant(identity_of(combine, node.dtype), node.dtype, sizes);
  };
  const int64_t size = node.shape[axis];
  int64_t chunk = kScanChunk;
  while (size % chunk != 0 && chunk > kScanChunk / 8) chunk -= kVectorElements;
  const int64_t chunks = ceil_div(size, chunk);
  const NodeId padded = b.concat({node.operands[0], identities(node.shape, chunks * chunk - size)}, axis);
  Shape sizes = node.shape;
  sizes[axis] = chunk;
  sizes.insert(sizes.begin() + axis, chunks);
  const NodeId cut = b.reshape(padded, sizes);
  const NodeId totals = b.scan(combine, b.reduce(plain_reducer(combine), cut, {axis + 1}), axis);
  const NodeId before =
      b.concat({identities(b.shape(totals), 1), b.slice(totals, axis, 0, chunks - 1)}, axis);
  const NodeId whole = b.map(combine, {b.broadcast(before, sizes), b.scan(combine, cut, axis + 1)});
  return b.slice(b.reshape(whole, b.shape(padded)), axis, 0, size);
}

}  // namespace

Graph decompose(Graph graph, const Device& device, Order order) {
  const std::vector<Shape> strides = natural_strides(graph);
  std::map<NodeId, int> short_runs;
  std::vector<NodeId> long_scans;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.is<Scan>() && starves_device(node, strides[id], device, order)) long_scans.push_back(id);
    if (!node.is<Reduce>() || order == Order::Fixed) continue;
    const NodeId value = node.operands[0];
    if (const auto axis = short_run(graph[value], node.as<Reduce>(), strides[value])) short_runs[id] = *axis;
  }
  if (short_runs.empty() && long_scans.empty()) return graph;
  std::map<NodeId, std::vector<NodeId>> results;
  return without_dead_nodes(rewrite(graph, [&](Builder& builder, NodeId id, Node node, auto&) {
    if (std::ranges::binary_search(long_scans, id)) return scan_in_chunks(builder, node);
    if (short_runs.contains(id)) return (results[id] = reduce_in_two(builder, node, short_runs[id]))[0];
    const bool is_replaced = node.is<Result>() && results.contains(graph[id].operands[0]);
    return is_replaced ? results[graph[id].operands[0]][node.as<Result>().position]
                       : builder.add(std::move(node));
  }));
}

std::vector<NodeId> merge_shares(Builder& b, Reducer reducer, const std::vector<NodeId>& shares,
                                 const std::vector<int>& axes, int64_t count) {
  const NodeId centre = b.reduce(plain_reducer(centre_op(reducer)), shares[0], axes);
  if (!has_two_results(reducer)) return {centre};
  const NodeId own = shares[0];
  const auto spread = [&](NodeId value) { return b.broadcast(value, b.shape(own)); };
  NodeId term = 0;
  if (reducer == Reducer::MaxSumExp) {
    term = b.map(Op::Mul, {shares[1], b.map(Op::Exp, {b.map(Op::Sub, {own, spread(centre)})})});
  } else if (reducer == Reducer::SumSquares) {
    const NodeId total = b.constant(Scalar::integer(count), b.dtype(own), b.shape(centre), true);
    const NodeId own_mean = b.map(Op::Div, {own, b.map(Op::Max, {shares[2], b.constant_like(own, 1)})});
    const NodeId gap = b.map(Op::Sub, {own_mean, spread(b.map(Op::Div, {centre, total}))});
    term = b.map(Op::Fma, {b.map(Op::Mul, {shares[2], gap}), gap, shares[1]});
  } else {
    const NodeId wins = b.map(Op::BitOr, {b.map(Op::Eq, {own, spread(centre)}), b.map(Op::Ne, {own, own})});
    term = b.map(Op::Where, {wins, shares[1], b.constant(highest(DType::Int64), DType::Int64, b.shape(own))});
  }
  return {centre, b.reduce(plain_reducer(second_op(reducer)), term, axes)};
}

}  // namespace fusewright
