#include "scheduler/search/product_tiles.h"

#include <algorithm>
#include <array>
#include <bit>

#include "ir/contraction.h"
#include "scheduler/cost/model.h"
#include "scheduler/cost/products.h"
#include "scheduler/hardware.h"
#include "scheduler/tensor_cores/tensor_cores.h"
#include "scheduler/tiling/exchanges.h"
#include "scheduler/tiling/tile_kinds.h"

namespace fusewright {
namespace {

constexpr int kMaxTerms = 32;
constexpr int kMaxRowTiles = 8;
constexpr int kMaxBlockColumns = 64;
constexpr int kMaxGrid = 256;  // along the terms
// On an H200, tiles with larger clusters take up to twice their estimate. With more columns, whose sums each
// block sends to its peer, a merge kernel is the quicker.
constexpr int kMaxTermCluster = 2;
constexpr int kMaxClusterColumns = 16;
constexpr double kClusterPenalty = 1.03;  // the estimate of a tile with a cluster is this much too low
constexpr int kLargestBlock = 512;
// These fix the order of the sums under batch invariance, whatever the other sizes and the strides are.
constexpr int kFixedTerms = 8;
constexpr int kFixedUnroll = 2;

// The ways in which a loop gets its operands. The fields are TensorCoreTile's.
struct Loading {
  bool prefetches = false;
  bool prefetches_thin = false;
  bool stages_thin = false;
};
constexpr auto kLoadings = std::to_array<Loading>({{},
                                                   {.prefetches = true},
                                                   {.prefetches = true, .prefetches_thin = true},
                                                   {.stages_thin = true},
                                                   {.prefetches = true, .stages_thin = true}});

// Sets the splits that deal a block's results to its threads.
void deal_results(const Domain& domain, int threads, int64_t block_columns, Split along_terms, Tile& tile) {
  const TensorCoreTile& cores = tile.tensor_cores;
  const int rows = threads / kWarpSize / cores.term_warps * cores.row_tiles * kMmaRows;
  const int64_t columns = domain.extents[kColumnDim];
  tile.serial = kTermDim;
  tile.splits.assign(kMaxDimensions, {});
  Split& along_rows = tile.splits[kRowDim];
  along_rows.threads = std::min(rows, threads);
  along_rows.unroll = rows / along_rows.threads;
  along_rows.grid = ceil_div(domain.extents[kRowDim], rows);
  Split& along_columns = tile.splits[kColumnDim];
  along_columns.threads = threads / along_rows.threads;
  along_columns.unroll = static_cast<int>(ceil_div(std::min(columns, block_columns), along_columns.threads));
  along_columns.grid = ceil_div(columns, along_columns.per_block());
  tile.splits[kTermDim] = along_terms;
  tile.splits[kBatchDim].grid = domain.extents[kBatchDim];
}

bool is_partial(const Domain& domain) {
  return std::ranges::any_of(domain.instructions, &Instruction::partial);
}

std::optional<RankedTile> costed(const Domain& domain, const Device& device, const ProductCosts& costs,
                                 Tile tile) {
  const auto has_no_route = [&](const Instruction& value) {
    return value.kind == InstructionKind::Exchange && !route_exchange(value, tile);
  };
  if (std::ranges::any_of(domain.instructions, has_no_route)) return std::nullopt;
  const std::optional<ResourceUsage> usage = count_product_usage(domain, device, costs, tile);
  if (!usage) return std::nullopt;
  const double merge =
      is_partial(domain) ? launch_microseconds(device) + copy_microseconds(device, usage->partial_bytes) : 0;
  const double own = microseconds(*usage, device) * (tile.cluster() > 1 ? kClusterPenalty : 1);
  return RankedTile{std::move(tile), own + merge, merge};
}

// The largest load that varies along both the rows and the terms, if there is one.
const Instruction* matrix_load(const Domain& domain) {
  const Instruction* largest = nullptr;
  const auto bytes = [&](const Instruction& load) {
    return domain.tensors[load.tensor].span * size_of(load.dtype);
  };
  for (const Instruction& load : domain.instructions) {
    if (load.kind == InstructionKind::Load && load.index.uses(kRowDim) && load.index.uses(kTermDim) &&
        (largest == nullptr || bytes(load) > bytes(*largest)))
      largest = &load;
  }
  return largest;
}

// The fragments whose loads of the matrix are vectors.
std::vector<FragmentShape> fragment_shapes(const Domain& domain) {
  const Instruction* load = matrix_load(domain);
  const auto spread = [&](int d) { return spread_along(load->index, d, kMaxTerms); };
  int rows = 1;
  if (load != nullptr && spread(kRowDim) < spread(kTermDim)) {
    while (rows < 2 * kMaxRowTiles && rows * size_of(load->dtype) < kMaxAlignment &&
           domain.extents[kRowDim] % (int64_t{2} * rows) == 0)
      rows *= 2;
  }
  if (domain.order == Order::Fixed) return {{std::min(rows, 4), kFixedTerms}};
  if (rows > 2) return {{rows, 4}, {rows, 8}, {rows / 2, 4}, {rows / 2, 8}};
  const auto bytes_of = [&](int terms) {
    return load == nullptr ? 0 : (spread_along(load->index, kTermDim, terms) + 1) * size_of(load->dtype);
  };
  std::vector<FragmentShape> shapes;
  for (int terms = kMmaLaneTerms; terms <= kMaxTerms; terms *= 2) {
    if (!shapes.empty() &&
        (bytes_of(terms) > kMaxAlignment || domain.extents[kTermDim] <= kMmaLanes * terms / 2))
      break;
    shapes.push_back({rows, terms});
  }
  shapes.erase(shapes.begin(), shapes.end() - std::min(length(shapes), 2));
  // Narrow codes are quicker to unpack from the two halves of a word.
  for (const FragmentShape& shape : std::vector(shapes)) {
    const auto distance =
        static_cast<int>(std::bit_floor(2 * shape.terms / std::max<uint64_t>(bytes_of(shape.terms), 1)));
    if (load != nullptr && distance > 1 && distance < shape.terms)
      shapes.push_back({rows, shape.terms, distance});
  }
  return shapes;
}

class ProductSearch {
 public:
  ProductSearch(const Domain& domain, const Device& device, const TileQuery& query)
      : domain_(domain),
        device_(device),
        query_(query),
        is_fixed_(domain.order == Order::Fixed),
        is_partial_(is_partial(domain)),
        has_statistics_(!statistics_of(domain).empty()) {}

  std::vector<RankedTile> run() && {
    for (const FragmentShape& shape : fragment_shapes(domain_)) {
      cores_ = {shape};
      const ProductCosts costs(domain_, shape);
      const auto consider = [&](const Tile& tile) { keep(costed(domain_, device_, costs, tile)); };
      for (const int threads : block_sizes()) choose_warps(threads, consider);
    }
    return std::move(best_);
  }

 private:
  std::vector<int> block_sizes() const {
    if (query_.shares_launch || is_fixed_) return {std::min(kHorizontalBlock, device_.max_threads_per_block)};
    std::vector<int> sizes;
    for (int threads = std::min(kSmallestBlock, device_.max_threads_per_block);
         threads <= std::min(kLargestBlock, device_.max_threads_per_block); threads *= 2)
      sizes.push_back(threads);
    return sizes;
  }

  int64_t chunks() const {
    return ceil_div(domain_.extents[kTermDim], int64_t{kMmaLanes} * cores_.fragment.terms);
  }

  void choose_warps(int threads, const auto& consider) {
    const int warps = threads / kWarpSize;
    const int64_t fixed_warps =
        std::min<int64_t>(warps, next_power_of_two(ceil_div(chunks(), 2 * kFixedUnroll)));
    for (cores_.term_warps = 1; cores_.term_warps <= warps; cores_.term_warps *= 2) {
      if (is_fixed_ && cores_.term_warps != fixed_warps) continue;
      const int least = std::max(cores_.fragment.rows / 2, 1);
      for (cores_.row_tiles = least; cores_.row_tiles <= std::max(least, kMaxRowTiles / 2);
           cores_.row_tiles *= 2)
        choose_loop(threads, consider);
    }
  }

  void choose_loop(int threads, const auto& consider) {
    Tile tile;
    for (cores_.unroll = 1; cores_.unroll <= kMaxChunksInFlight; cores_.unroll *= 2) {
      const bool is_half_idle =
          cores_.unroll > 1 && int64_t{cores_.term_warps} * cores_.unroll / 2 >= chunks();
      if (is_fixed_ ? cores_.unroll != kFixedUnroll : is_half_idle) continue;
      const int64_t steps = ceil_div(chunks(), int64_t{cores_.term_warps} * cores_.unroll);
      for (const Split& along_terms : splits_of_terms(steps)) {
        const bool loops = steps > along_terms.grid * along_terms.cluster;
        for (const auto& [prefetches, prefetches_thin, stages_thin] : kLoadings) {
          // With no loads ahead, staging delays the matrix. That pays only where statistics do so anyway.
          const bool may_stage = !is_partial_ && (prefetches || has_statistics_);
          if ((prefetches && !loops) || (stages_thin && !may_stage)) continue;
          tile.tensor_cores = cores_;
          tile.tensor_cores.prefetches = prefetches;
          tile.tensor_cores.prefetches_thin = prefetches_thin;
          tile.tensor_cores.stages_thin = stages_thin;
          for (int64_t columns = kMaxBlockColumns; columns >= kMmaGroups; columns /= 2) {
            if (columns > kMmaGroups && columns / 2 >= domain_.extents[kColumnDim]) continue;
            deal_results(domain_, threads, columns, along_terms, tile);
            consider(tile);
          }
        }
      }
    }
  }

  // The blocks that divide these steps: those of a split reduction, or of a cluster.
  std::vector<Split> splits_of_terms(int64_t steps) const {
    const bool may_cluster =
        !is_fixed_ && !query_.shares_launch && domain_.extents[kColumnDim] <= kMaxClusterColumns;
    const int max_cluster = may_cluster ? std::min(device_.max_cluster, kMaxTermCluster) : 1;
    const int64_t most = std::min<int64_t>(steps, is_partial_ ? kMaxGrid : max_cluster);
    std::vector<Split> splits;
    for (int blocks = is_partial_ ? 2 : 1; blocks <= most; blocks *= 2)
      splits.push_back(is_partial_ ? Split{.grid = blocks} : Split{.cluster = blocks});
    return splits;
  }

  void keep(std::optional<RankedTile> ranked) {
    if (!ranked || (length(best_) == query_.count && ranked->microseconds >= best_.back().microseconds))
      return;
    if (std::ranges::count(best_, ranked->tile, &RankedTile::tile) > 0) return;
    if (!query_.filter.empty() && !matches(query_.filter, domain_, ranked->tile)) return;
    const auto place = std::ranges::upper_bound(best_, ranked->microseconds, {}, &RankedTile::microseconds);
    best_.insert(place, std::move(*ranked));
    if (length(best_) > query_.count) best_.pop_back();
  }

  const Domain& domain_;
  const Device& device_;
  const TileQuery& query_;
  bool is_fixed_;
  bool is_partial_;
  bool has_statistics_;
  TensorCoreTile cores_;  // under construction
  std::vector<RankedTile> best_;
};

}  // namespace

bool has_tensor_core_product(const Graph& graph, const Device& device, Order order) {
  if (device.architecture < kFirstTensorCoreArchitecture) return false;
  std::vector<bool> is_excluded(graph.size());  // it needs what no fragment computes
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    is_excluded[id] =
        node.is<Random>() || table_of(node) ||
        std::ranges::any_of(node.operands, [&](NodeId operand) { return is_excluded[operand]; });
    if (!is_excluded[id] && (order == Order::Free || is_contraction(node)) && factor_type(graph, node))
      return true;
  }
  return false;
}

std::vector<RankedTile> rank_product_tiles(const Domain& domain, const Device& device,
                                           const TileQuery& query) {
  return ProductSearch(domain, device, query).run();
}

std::optional<RankedTile> retarget_product_tile(const Tile& old, const Domain& domain, const Device& device) {
  const TensorCoreTile& cores = old.tensor_cores;
  if (std::ranges::count(fragment_shapes(domain), cores.fragment) == 0) return std::nullopt;
  Tile tile = old;
  deal_results(domain, old.threads(), next_power_of_two(old.splits[kColumnDim].per_block()),
               old.splits[kTermDim], tile);
  return costed(domain, device, {domain, cores.fragment}, std::move(tile));
}

}  // namespace fusewright
