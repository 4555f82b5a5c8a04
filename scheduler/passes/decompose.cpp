#include "scheduler/passes/decompose.h"

#include <algorithm>
#include <bit>
#include <map>

#include "ir/rewrite.h"
#include "scheduler/domain/axes.h"
#include "scheduler/domain/windows.h"
#include "scheduler/passes/layouts.h"
#include "scheduler/passes/segmented.h"
#include "scheduler/passes/weights.h"

namespace fusewright {
namespace {

// A contiguous axis whose size is a power of two, and at least this, vectorizes without a rewrite.
constexpr int64_t kVectorElements = 8;
constexpr int64_t kMaxShortRun = 64;
// The first of two_level_reduction()'s reductions must shrink the data by this factor.
constexpr int64_t kMinShrinkage = 32;
constexpr int64_t kScanChunk = 8192;  // elements, over the scans of a block
constexpr int64_t kScanColumns = 16;  // adjacent scans that a block needs for whole DRAM bursts
// A block that scans columns has little in flight between its barriers, so a multiprocessor needs this many.
constexpr int64_t kColumnScanBlocks = 4;
// Chunks cost a second read and two more launches, which pays only from this many elements per block.
constexpr int64_t kMinScanPerBlock = 32768;

// A pairwise reduction of this many terms or fewer is unrolled.
constexpr int64_t kMaxUnrolledTerms = 8;

// For each node, the elements of the largest tensor that it is computed from by maps and views.
Shape source_elements(const Graph& graph) {
  Shape elements(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    for (const NodeId operand : node.operands) elements[id] = std::max(elements[id], elements[operand]);
    if (!node.is<Map>() && !node.is<Cast>() && !node.is<View>() && !node.is<Constant>())
      elements[id] = node.elements();
  }
  return elements;
}

// Whether the reduction has few terms and a pairwise result, as in the distances between N and M points.
bool is_short_pairwise(const Graph& graph, const Node& node, int64_t sources) {
  const auto& how = node.as<Reduce>();
  return !how.combiner().is_online() && how.axes.size() == 1 &&
         node.elements() / kMinPairwiseRatio >= sources &&
         graph[node.operands[0]].shape[how.axes[0]] <= kMaxUnrolledTerms;
}

// As elementwise operations the result can be recomputed wherever it is needed, and is never stored.
NodeId unrolled_reduction(Builder& b, const Node& node) {
  const Node terms = b[node.operands[0]];
  const int axis = node.as<Reduce>().axes[0];
  const Op combine = node.as<Reduce>().combiner().combine;
  const bool sums_products =
      combine == Op::Add && is_floating(node.dtype) && terms.is<Map>() && terms.as<Map>().op == Op::Mul;
  NodeId total = b.constant(identity_of(combine, node.dtype), node.dtype, node.shape);
  for (int64_t k = 0; k < terms.shape[axis]; ++k) {
    const auto term = [&](NodeId value) { return b.slice(value, axis, k, 1); };
    total = sums_products ? b.map(Op::Fma, {term(terms.operands[0]), term(terms.operands[1]), total})
                          : b.map(combine, {total, term(node.operands[0])});
  }
  return total;
}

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

// How many scans a block runs side by side. Under a fixed order it is 1, so the batch cannot affect chunks.
int64_t scans_per_block(const Node& node, const Shape& strides, Order order) {
  const int axis = node.as<Scan>().axis;
  const auto scans = static_cast<uint64_t>(std::min(node.elements() / node.shape[axis], kScanColumns));
  return strides[axis] == 1 || order == Order::Fixed ? 1 : static_cast<int64_t>(std::bit_floor(scans));
}

bool underfills_device(const Node& node, int64_t together, const Device& device, Order order) {
  const auto [combine, axis, reverse] = node.as<Scan>();
  const int64_t clusters = ceil_div(node.elements() / node.shape[axis], together);
  const int64_t wanted = device.multiprocessors * (together > 1 ? kColumnScanBlocks : 1);
  const bool are_few = order == Order::Fixed || clusters * device.max_cluster < wanted;
  // A chunk's total must be a plain reduction. LogAddExp has none, and Fma's product of factors overflows.
  return combine != Op::LogAddExp && combine != Op::Fma && are_few &&
         node.shape[axis] * together >= kMinScanPerBlock * device.max_cluster;
}

// A length that divides the axis, if there is one that is not far below `longest`.
int64_t chunk_length(int64_t size, int64_t longest) {
  int64_t chunk = longest;
  while (size % chunk != 0 && chunk > longest / 8) chunk -= kVectorElements;
  return size % chunk == 0 ? chunk : longest;
}

// Reduce, then scan: each chunk's own scan is offset by the exclusive scan of the chunks' totals.
NodeId scan_in_chunks(Builder& b, const Node& node, int64_t together) {
  const Op combine = node.as<Scan>().combine;
  const int axis = node.as<Scan>().axis;
  const int64_t size = node.shape[axis];
  const int64_t chunk = chunk_length(size, kScanChunk / together);
  const int64_t chunks = ceil_div(size, chunk);
  const auto identities = [&](Shape sizes, int64_t count) {
    sizes[axis] = count;
    return b.constant(identity_of(combine, node.dtype), node.dtype, sizes);
  };
  // The axis is padded and cut into chunks. The new axis after it runs along each chunk.
  const NodeId padded = b.concat({node.operands[0], identities(node.shape, chunks * chunk - size)}, axis);
  Shape sizes = node.shape;
  sizes[axis] = chunk;
  sizes.insert(sizes.begin() + axis, chunks);
  const NodeId cut = b.reshape(padded, sizes);
  const NodeId totals = b.scan(combine, b.reduce(plain_reducer(combine), cut, {axis + 1}), axis);
  // A shift by one chunk turns the inclusive scan into an exclusive one.
  const NodeId before =
      b.concat({identities(b.shape(totals), 1), b.slice(totals, axis, 0, chunks - 1)}, axis);
  const NodeId scanned = b.map(combine, {b.broadcast(before, sizes), b.scan(combine, cut, axis + 1)});
  return b.slice(b.reshape(scanned, b.shape(padded)), axis, 0, size);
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
  graph = with_transposed_weights(decompose_segmented(std::move(graph), device));
  const std::vector<Shape> strides = natural_strides(graph, reduced_or_scanned(graph));
  std::map<NodeId, int> short_runs;
  std::map<NodeId, int64_t> long_scans;
  std::vector<NodeId> pairwise;
  const Shape sources = source_elements(graph);
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.is<Scan>()) {
      const int64_t together = scans_per_block(node, strides[id], order);
      if (underfills_device(node, together, device, order)) long_scans[id] = together;
    }
    if (!node.is<Reduce>() || order == Order::Fixed || as_window_sum(graph, id)) continue;
    const NodeId value = node.operands[0];
    if (is_short_pairwise(graph, node, sources[value])) pairwise.push_back(id);
    if (const auto axis = short_run(graph[value], node.as<Reduce>(), strides[value])) short_runs[id] = *axis;
  }
  if (short_runs.empty() && long_scans.empty() && pairwise.empty()) return graph;
  std::map<NodeId, std::vector<NodeId>> results;
  return without_dead_nodes(rewrite(graph, [&](Builder& builder, NodeId id, Node node, auto&) {
    if (long_scans.contains(id)) return scan_in_chunks(builder, node, long_scans[id]);
    if (std::ranges::binary_search(pairwise, id)) return unrolled_reduction(builder, node);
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
