#include "scheduler/passes/decompose.h"

#include <algorithm>
#include <map>

#include "ir/rewrite.h"
#include "scheduler/passes/layouts.h"
#include "scheduler/passes/segmented.h"

namespace fusewright {
namespace {

// A contiguous axis whose size is a power of two, and at least this, vectorizes without a rewrite.
constexpr int64_t kVectorElements = 8;
constexpr int64_t kMaxShortRun = 64;
// The first of two_level_reduction()'s reductions must shrink the data by this factor.
constexpr int64_t kMinShrinkage = 32;
constexpr int64_t kScanChunk = 8192;
// Chunks cost a second read and two more launches, which pays only from this many elements per block.
constexpr int64_t kMinScanPerBlock = 32768;

// The reduction's contiguous axis, if it is short and kept axes lie between it and the other reduced ones.
std::optional<int> short_run(const Node& operand, const Reduce& how, const Shape& strides) {
  if (how.combiner().finds_position) return std::nullopt;
  const auto inner = std::ranges::find(how.axes, 1, [&](int axis) { return strides[axis]; });
  if (inner == how.axes.end()) return std::nullopt;
  const int64_t run = operand.shape[*inner];
  int64_t others = 1;
  for (const int axis : how.axes) {
    if (strides[axis] == run) return std::nullopt;
    others *= axis == *inner ? 1 : operand.shape[axis];
  }
  const bool fills_vectors = run % kVectorElements == 0 && (run & (run - 1)) == 0;
  return run < kMaxShortRun && !fills_vectors && others >= kMinShrinkage ? std::optional(*inner)
                                                                         : std::nullopt;
}

std::vector<NodeId> two_level_reduction(Builder& b, const Node& node, int inner) {
  const NodeId value = node.operands[0];
  const auto& how = node.as<Reduce>();
  Reduce outer = how;
  std::erase(outer.axes, inner);
  outer.finishes = false;
  const int64_t count = b[value].elements() / node.elements();
  if (!how.combiner().is_online())
    return merge_partials(b, how, {b.reduce(how.reducer, value, outer.axes)}, inner, count);
  const auto [first, second] = b.reduce_pair(outer, node.operands);
  const NodeId each =
      b.constant(Scalar::integer(count / b[value].shape[inner]), node.dtype, b.shape(first), true);
  return merge_partials(b, how, {first, second, each}, inner, count);
}

bool underfills_device(const Node& node, const Shape& strides, const Device& device, Order order) {
  const auto [combine, axis, reverse] = node.as<Scan>();
  const int64_t rows = ceil_div(node.elements() / node.shape[axis], strides[axis] == 1 ? 1 : kVectorElements);
  const bool are_few = order == Order::Fixed || 2 * rows * device.max_cluster < device.multiprocessors;
  // A chunk's total must be a plain reduction. A recurrence's product of factors would overflow.
  return combine != Op::LogAddExp && combine != Op::Fma && are_few &&
         node.shape[axis] >= kMinScanPerBlock * device.max_cluster;
}

// A scan's axis, padded and cut into chunks. The new axis after it runs along each chunk.
class Chunks {
 public:
  Chunks(Builder& b, const Node& scan) : b_(b), scan_(scan), axis_(scan.as<Scan>().axis), sizes_(scan.shape) {
    const int64_t size = scan.shape[axis_];
    int64_t chunk = kScanChunk;
    while (size % chunk != 0 && chunk > kScanChunk / 8) chunk -= kVectorElements;
    sizes_[axis_] = chunk;
    sizes_.insert(sizes_.begin() + axis_, ceil_div(size, chunk));
  }

  NodeId cut(NodeId value, Scalar fill) {
    const NodeId padding = filled(scan_.shape, padded_size() - scan_.shape[axis_], fill);
    return b_.reshape(b_.concat({value, padding}, axis_), sizes_);
  }

  NodeId joined(NodeId value) {
    Shape padded = scan_.shape;
    padded[axis_] = padded_size();
    return b_.slice(b_.reshape(value, padded), axis_, 0, scan_.shape[axis_]);
  }

  // Shifts by one chunk, which turns an inclusive scan into an exclusive one.
  NodeId delayed(NodeId value, Scalar first) {
    const NodeId edge = filled(b_.shape(value), 1, first);
    return b_.concat({edge, b_.slice(value, axis_, 0, sizes_[axis_] - 1)}, axis_);
  }

 private:
  int64_t padded_size() const { return sizes_[axis_] * sizes_[axis_ + 1]; }

  NodeId filled(Shape sizes, int64_t count, Scalar fill) {
    sizes[axis_] = count;
    return b_.constant(fill, scan_.dtype, sizes);
  }

  Builder& b_;
  const Node& scan_;
  int axis_;
  Shape sizes_;
};

// Reduce, then scan: each chunk's own scan is offset by the exclusive scan of the chunks' totals.
NodeId scan_in_chunks(Builder& b, const Node& node) {
  const auto [combine, axis, reverse] = node.as<Scan>();
  Chunks chunks(b, node);
  const Scalar identity = identity_of(combine, node.dtype);
  const NodeId cut = chunks.cut(node.operands[0], identity);
  const NodeId totals = b.scan(combine, b.reduce(plain_reducer(combine), cut, {axis + 1}), axis);
  const NodeId before = b.broadcast(chunks.delayed(totals, identity), b.shape(cut));
  return chunks.joined(b.map(combine, {before, b.scan(combine, cut, axis + 1)}));
}

std::vector<bool> reduced_or_scanned(const Graph& graph) {
  std::vector<bool> marked(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].is<Scan>()) marked[id] = true;
    if (graph[id].is<Reduce>()) marked[graph[id].operands[0]] = true;
  }
  return marked;
}

}  // namespace

Graph decompose(Graph graph, const Device& device, Order order) {
  graph = decompose_segmented(std::move(graph), device);
  const std::vector<Shape> strides = natural_strides(graph, reduced_or_scanned(graph));
  std::map<NodeId, int> short_runs;
  std::vector<NodeId> long_scans;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.is<Scan>() && underfills_device(node, strides[id], device, order)) long_scans.push_back(id);
    if (!node.is<Reduce>() || order == Order::Fixed) continue;
    const NodeId value = node.operands[0];
    if (const auto axis = short_run(graph[value], node.as<Reduce>(), strides[value])) short_runs[id] = *axis;
  }
  if (short_runs.empty() && long_scans.empty()) return graph;
  std::map<NodeId, std::vector<NodeId>> results;
  return without_dead_nodes(rewrite(graph, [&](Builder& builder, NodeId id, Node node, auto&) {
    if (std::ranges::binary_search(long_scans, id)) return scan_in_chunks(builder, node);
    if (short_runs.contains(id)) return (results[id] = two_level_reduction(builder, node, short_runs[id]))[0];
    const bool is_replaced = node.is<Result>() && results.contains(graph[id].operands[0]);
    return is_replaced ? results[graph[id].operands[0]][node.as<Result>().position]
                       : builder.add(std::move(node));
  }));
}

std::vector<NodeId> merge_partials(Builder& b, const Reduce& how, const std::vector<NodeId>& partials,
                                   int axis, int64_t count) {
  const Combiner& combiner = how.combiner();
  const NodeId first = b.reduce(plain_reducer(combiner.combine), partials[0], {axis});
  if (!combiner.is_online()) return {first};
  const NodeId total = b.constant(Scalar::integer(count), b.dtype(first), b.shape(first), true);
  const NodeId own_count = combiner.needs_count ? partials[2] : -1;
  const NodeId divisor =
      combiner.needs_count ? b.map(Op::Max, {own_count, b.constant_like(own_count, 1)}) : -1;
  const NodeId term = combiner.rescale(
      b, {.total = partials[1],
          .count = own_count,
          .old_statistic = combiner.statistic(b, partials[0], divisor),
          .new_statistic = b.broadcast(combiner.statistic(b, first, total), b.shape(partials[0])),
          .rate = how.rate});
  const NodeId second = b.reduce(plain_reducer(*combiner.combine_second), term, {axis});
  return {first, how.finishes ? combiner.finish(b, first, second) : second};
}

}  // namespace fusewright
