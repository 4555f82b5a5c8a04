#include "scheduler/ragged.h"

#include <algorithm>
#include <bit>

#include "ir/rewrite.h"
#include "ir/row_extents.h"
#include "scheduler/cost.h"
#include "scheduler/dimensions.h"
#include "scheduler/exchange.h"

namespace fusewright {
namespace {

constexpr int kRadix = 16;  // as in the device's RowTree
constexpr int64_t kBanks = 32;
constexpr int64_t kChunkBytes = int64_t{16} * 1024;
constexpr int64_t kMaxColumns = 32;
constexpr int kSmallestBlock = 128;
constexpr int64_t kMaxPerThread = 32;
// Threads take a chunk's rows in turns, so very short rows get smaller chunks.
constexpr int64_t kMaxRowsInChunk = 1024;
// A coarse search every so many elements leaves each a few steps at most.
constexpr int64_t kMinSearchStep = 32;
constexpr int64_t kMaxSearchStep = 1024;
constexpr int64_t kMaxDirectSplits = 4;

int smallest_block(const Device& device) {
  return std::min(kSmallestBlock, device.max_threads_per_block / 2);
}

int64_t block_elements(DType type, const Device& device) {
  return std::min(kChunkBytes / size_of(type), smallest_block(device) * kMaxPerThread);
}

int64_t choose_chunk(const Node& values, int64_t rows, const Device& device) {
  const int64_t columns = std::min(power_of_two_above(values.shape[1]), kMaxColumns);
  const int64_t least = std::max<int64_t>(smallest_block(device) / columns, kRadix);
  int64_t chunk = block_elements(values.dtype, device) / columns;
  const int64_t count = values.shape[0];
  while (chunk > least && (chunk >= 2 * count || chunk * rows > kMaxRowsInChunk * count)) chunk /= 2;
  return chunk;
}

NodeId segments_in_chunks(Builder& b, const Node& node, const Device& device) {
  const Op combine = node.as<Segments>().combine;
  const NodeId splits = node.operands[1];
  const int64_t rows = node.shape[0];
  const int64_t count = b[node.operands[0]].shape[0];
  const auto identities = [&](int64_t size) {
    return b.constant(identity_of(combine, node.dtype), node.dtype, {size, node.shape[1]});
  };
  // The values must have an axis to cut.
  const NodeId values = b.concat({node.operands[0], identities(std::max<int64_t>(2 - count, 0))}, 0);
  const int64_t chunk = choose_chunk(b[values], rows, device);
  const int64_t chunks = ceil_div(b[values].shape[0], chunk);
  const NodeId pieces =
      b.add({Segments{combine, chunk}, node.dtype, {rows + chunks, node.shape[1]}, {values, splits}});

  const auto [starts, ends, lengths] = row_extents(b, splits, count, "segment_reduce");
  const auto with = [&](Op op, NodeId value, int64_t number, bool from_sizes = false) {
    return b.map(op, {value, b.constant(Scalar::integer(number), DType::Int64, {rows}, from_sizes)});
  };
  const auto across_columns = [&](NodeId value) {
    return b.view(value, node.shape, {Index::variable(0, rows)});
  };
  // The piece of the first chunk that begins `distance` or more after the position.
  const auto piece_from = [&](NodeId position, int64_t distance) {
    const NodeId number = with(Op::ShiftRight, with(Op::Add, position, distance + chunk - 1),
                               std::countr_zero(static_cast<uint64_t>(chunk)));
    return across_columns(with(Op::Add, number, rows, true));
  };
  const NodeId rest =
      b.add({Fold{combine}, node.dtype, node.shape, {pieces, piece_from(starts, 1), piece_from(ends, 0)}});
  const NodeId whole = b.map(combine, {b.slice(pieces, 0, 0, rows), rest});
  return b.map(Op::Where, {across_columns(with(Op::Gt, lengths, 0)), whole, identities(rows)});
}

NodeId search_in_two(Builder& b, const Node& node) {
  const NodeId splits = node.operands[0];
  const int64_t count = node.shape[0];
  const int64_t entries = b[splits].elements();
  if (entries <= kMaxDirectSplits || count <= kMaxSearchStep) return b.add(node);
  const int64_t step = std::clamp(power_of_two_above(count / entries), kMinSearchStep, kMaxSearchStep);
  const NodeId coarse = b.add({RowSearch{step}, node.dtype, {ceil_div(count, step) + 1}, {splits}});
  const Index below = Index::variable(0, count) / step;
  return b.add({RowSearch{},
                node.dtype,
                node.shape,
                {splits, b.view(coarse, node.shape, {below}), b.view(coarse, node.shape, {below + 1})}});
}

// Lists the tiles whose block takes one chunk of the values, and as many columns as go with it.
class RaggedTiles {
 public:
  RaggedTiles(const Domain& domain, const Device& device, const Value& segments)
      : domain_(domain),
        device_(device),
        dim_(std::countr_zero(segments.across)),
        chunk_(domain.graph[domain.roots[segments.root]].as<Segments>().chunk),
        columns_(std::clamp<int64_t>(block_elements(segments.dtype, device) / chunk_, 1, kMaxColumns)) {}

  std::vector<Tile> list() const {
    std::vector<Tile> tiles;
    for (int threads = smallest_block(device_); threads <= device_.max_threads_per_block; threads *= 2) {
      for (int vector = widest_vector(); vector >= 1; vector /= 2) {
        if (const std::optional<Tile> tile = tile_of(threads, vector)) tiles.push_back(*tile);
      }
    }
    return tiles;
  }

 private:
  int widest_vector() const {
    int width = 1;
    for (const Value& value : domain_.values) {
      if (value.accesses_memory() && value.dims == domain_.all_dims() && first_step(value.index, 0) == 1)
        width = std::max(width, kMaxAlignment / size_of(value.dtype));
    }
    while (domain_.extents[0] % width != 0) width /= 2;
    return width;
  }

  std::optional<Tile> tile_of(int threads, int vector) const {
    Tile tile{.splits = std::vector<Split>(domain_.rank())};
    tile.splits[0].vector = vector;
    Split& along = tile.splits[dim_];
    const int64_t slots = chunk_ / along.vector;
    if (domain_.rank() > 1) {
      const int d = dim_ == 0 ? 1 : 0;
      Split& across = tile.splits[d];
      const int64_t wanted = std::min(columns_, power_of_two_above(domain_.extents[d])) / across.vector;
      const int64_t spare = std::max<int64_t>(threads / slots, 1);
      across.threads = static_cast<int>(dim_ == 0 ? spare : std::max(wanted, spare));
      if (across.per_step() > columns_) return std::nullopt;
      threads /= across.threads;
    }
    if (threads < 1 || threads > slots) return std::nullopt;
    along.threads = threads;
    along.unroll = static_cast<int>(slots / threads);
    for (int d = 0; d < domain_.rank(); ++d)
      tile.splits[d].grid = ceil_div(domain_.extents[d], tile.splits[d].per_step());
    return tile;
  }

  const Domain& domain_;
  const Device& device_;
  int dim_;
  int64_t chunk_;
  int64_t columns_;
};

// Adds what the trees ask for. Returns whether they fit.
bool add_trees(const Domain& domain, Tile& tile, Demands& demands) {
  constexpr double kSearchTrips = 2;
  constexpr double kBarriers = 3;
  constexpr double kRowInstructions = 120;
  for (const Value& value : domain.values) {
    if (!is_segments(value)) continue;
    const TreeLayout trees = lay_out_trees(value, tile);
    tile.shared_bytes += trees.columns * trees.slots * size_of(value.dtype);
    demands.cache_trips += kSearchTrips;
    demands.block_rounds += kBarriers;
    demands.instructions +=
        2 * per_thread(tile, value.cover) + kRowInstructions * per_thread(tile, value.dims);
  }
  return tile.shared_bytes <= kMaxSharedBytes;
}

}  // namespace

Graph decompose_ragged(Graph graph, const Device& device) {
  if (std::ranges::none_of(graph.nodes, [](const Node& node) { return table_of(node).has_value(); }))
    return graph;
  return without_dead_nodes(rewrite(graph, [&](Builder& builder, NodeId, Node node, auto&) {
    if (node.is<Segments>()) return segments_in_chunks(builder, node, device);
    return node.is<RowSearch>() ? search_in_two(builder, node) : builder.add(std::move(node));
  }));
}

TreeLayout lay_out_trees(const Value& segments, const Tile& tile) {
  TreeLayout trees{.dim = std::countr_zero(segments.across)};
  trees.groups = tile.threads() / tile.splits[trees.dim].threads;
  trees.columns = trees.groups * per_thread(tile, segments.dims);
  int64_t level = tile.splits[trees.dim].per_step();
  int64_t nodes = level;
  for (; level > kRadix; nodes += level) level /= kRadix;
  // Four slots follow every 32 nodes, and the trees of a warp's groups start in different banks.
  const int64_t padded = nodes + nodes / kBanks * 4;
  trees.slots = static_cast<int>(ceil_div(padded, kBanks) * kBanks + kBanks / trees.groups % kBanks);
  return trees;
}

bool has_segments(const Domain& domain) { return std::ranges::any_of(domain.values, is_segments); }

std::vector<RankedTile> rank_ragged_tiles(const Domain& domain, const Device& device,
                                          const TileQuery& query) {
  const Value& first = *std::ranges::find_if(domain.values, is_segments);
  const auto chunk_of = [&](const Value& value) {
    return domain.graph[domain.roots[value.root]].as<Segments>().chunk;
  };
  const auto needs_other_tile = [&](const Value& value) {
    return value.across != 0 && (!is_segments(value) || value.across != first.across ||
                                 value.cover != domain.all_dims() || chunk_of(value) != chunk_of(first));
  };
  std::vector<RankedTile> ranked;
  if (query.shares_launch || std::ranges::any_of(domain.values, needs_other_tile)) return ranked;
  const std::vector<PassWork> passes = summarize_work(domain, {});
  // The chunk is settled, so a tile that spills is the last resort.
  for (const bool spills : {false, true}) {
    if (!ranked.empty()) break;
    for (Tile& tile : RaggedTiles(domain, device, first).list()) {
      const std::vector<AccessShape> shapes = shape_accesses(domain, tile);
      std::optional<Demands> demands = count_demands(
          {.domain = domain, .device = device, .passes = passes, .shapes = shapes, .may_spill = spills},
          tile);
      if (demands && add_trees(domain, tile, *demands) && (!query.filter || query.filter(tile)))
        ranked.push_back({tile, microseconds(*demands, device) * (spills ? kSpillPenalty : 1)});
    }
  }
  std::ranges::stable_sort(ranked, {}, &RankedTile::microseconds);
  ranked.resize(std::min(length(ranked), query.count));
  return ranked;
}

}  // namespace fusewright
