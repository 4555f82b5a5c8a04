#include "scheduler/passes/segmented.h"

#include <algorithm>
#include <bit>

#include "ir/rewrite.h"
#include "scheduler/tiling/segmented.h"

namespace fusewright {
namespace {

// A block's threads loop over the rows of its chunk, so very short rows get smaller chunks.
constexpr int64_t kMaxRowsInChunk = 1024;
// The spacing of the coarse search, which leaves each element's own search only a few probes.
constexpr int64_t kMinSearchStep = 32;
constexpr int64_t kMaxSearchStep = 1024;
constexpr int64_t kMaxDirectSplits = 4;  // with so few row offsets, there is no coarse search

int64_t choose_chunk(const Node& values, int64_t rows, const Device& device) {
  const int64_t columns = std::min(next_power_of_two(values.shape[1]), kMaxTreeColumns);
  const int64_t least = std::max<int64_t>(smallest_segmented_block(device) / columns, kTreeRadix);
  int64_t chunk = segmented_block_elements(values.dtype, device) / columns;
  const int64_t count = values.shape[0];
  while (chunk > least && (chunk >= 2 * count || chunk * rows > kMaxRowsInChunk * count)) chunk /= 2;
  return chunk;
}

NodeId segmented_in_chunks(Builder& b, const Node& node, const Device& device) {
  const Op combine = node.as<Segments>().combine;
  const NodeId splits = node.operands[1];
  const int64_t rows = node.shape[0];
  const int64_t count = b[node.operands[0]].shape[0];
  const auto identities = [&](int64_t size) {
    return b.constant(identity_of(combine, node.dtype), node.dtype, {size, node.shape[1]});
  };
  // Pad to two values, since an axis of size 1 gets no loop dimension.
  const NodeId values = b.concat({node.operands[0], identities(std::max<int64_t>(2 - count, 0))}, 0);
  const int64_t chunk = choose_chunk(b[values], rows, device);
  const int64_t chunks = ceil_div(b[values].shape[0], chunk);
  // Row r holds r's part of the chunk where it starts. Row rows + c holds chunk c's part of an earlier row.
  const NodeId partials =
      b.add({Segments{combine, chunk}, node.dtype, {rows + chunks, node.shape[1]}, {values, splits}});

  const auto [starts, ends, lengths] = b.row_extents(splits, count, "segment_reduce");
  const auto with = [&](Op op, NodeId value, int64_t number, bool from_sizes = false) {
    return b.map(op, {value, b.constant(Scalar::integer(number), DType::Int64, {rows}, from_sizes)});
  };
  const auto across_columns = [&](NodeId value) {
    return b.view(value, node.shape, {Index::variable(0, rows)});
  };
  // The row of `partials` for the first chunk that starts at or after position + distance.
  const auto partial_from = [&](NodeId position, int64_t distance) {
    const NodeId number = with(Op::ShiftRight, with(Op::Add, position, distance + chunk - 1),
                               std::countr_zero(static_cast<uint64_t>(chunk)));
    return across_columns(with(Op::Add, number, rows, true));
  };
  const NodeId rest = b.add(
      {Fold{combine}, node.dtype, node.shape, {partials, partial_from(starts, 1), partial_from(ends, 0)}});
  const NodeId whole = b.map(combine, {b.slice(partials, 0, 0, rows), rest});
  return b.map(Op::Where, {across_columns(with(Op::Gt, lengths, 0)), whole, identities(rows)});
}

NodeId two_level_search(Builder& b, const Node& node) {
  const NodeId splits = node.operands[0];
  const int64_t count = node.shape[0];
  const int64_t entries = b[splits].elements();
  if (entries <= kMaxDirectSplits || count <= kMaxSearchStep) return b.add(node);
  const int64_t step = std::clamp(next_power_of_two(count / entries), kMinSearchStep, kMaxSearchStep);
  const NodeId coarse = b.add({RowSearch{step}, node.dtype, {ceil_div(count, step) + 1}, {splits}});
  const Index below = Index::variable(0, count) / step;
  return b.add({RowSearch{},
                node.dtype,
                node.shape,
                {splits, b.view(coarse, node.shape, {below}), b.view(coarse, node.shape, {below + 1})}});
}

}  // namespace

Graph decompose_segmented(Graph graph, const Device& device) {
  if (std::ranges::none_of(graph.nodes, [](const Node& node) { return table_of(node).has_value(); }))
    return graph;
  return without_dead_nodes(rewrite(graph, [&](Builder& builder, NodeId, Node node, auto&) {
    if (node.is<Segments>()) return segmented_in_chunks(builder, node, device);
    return node.is<RowSearch>() ? two_level_search(builder, node) : builder.add(std::move(node));
  }));
}

}  // namespace fusewright
