#include "scheduler/search/product_tiles.h"

#include <algorithm>
#include <bit>

#include "ir/contraction.h"
#include "scheduler/cost/model.h"
#include "scheduler/cost/products.h"
#include "scheduler/hardware.h"
#include "scheduler/tensor_cores/tensor_cores.h"
#include "scheduler/tiling/tile_kinds.h"

namespace fusewright {
namespace {

constexpr int kMaxTerms = 32;
constexpr int kMaxRowTiles = 8;
constexpr int kMaxChunksInFlight = 8;
constexpr int kMaxBlockColumns = 64;
constexpr int kMaxGrid = 256;  // along the terms
constexpr int kLargestBlock = 512;
// These fix the order of the sums under batch invariance, whatever the other sizes and the strides are.
constexpr int kFixedTerms = 8;
constexpr int kFixedUnroll = 2;

// Sets the splits that deal a block's results to its threads.
void deal_results(const Domain& domain, int threads, int64_t block_columns, int64_t term_grid, Tile& tile) {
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
  tile.splits[kTermDim].grid = term_grid;
  tile.splits[kBatchDim].grid = domain.extents[kBatchDim];
}

bool is_partial(const Domain& domain) {
  return std::ranges::any_of(domain.instructions, &Instruction::partial);
}

std::optional<RankedTile> costed(const Domain& domain, const Device& device, const FragmentCosts& matrix,
                                 const FragmentCosts& thin, Tile tile) {
  const std::optional<ResourceUsage> usage = count_product_usage(domain, device, matrix, thin, tile);
  if (!usage) return std::nullopt;
  const double merge =
      is_partial(domain) ? launch_microseconds(device) + copy_microseconds(device, usage->partial_bytes) : 0;
  return RankedTile{std::move(tile), microseconds(*usage, device) + merge, merge};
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
      : domain_(domain), device_(device), query_(query), is_fixed_(domain.order == Order::Fixed) {}

  std::vector<RankedTile> run() && {
    for (const FragmentShape& shape : fragment_shapes(domain_)) {
      cores_ = {shape};
      const FragmentCosts matrix(domain_, &Product::matrix, shape);
      const FragmentCosts thin(domain_, &Product::thin, shape);
      const auto consider = [&](const Tile& tile) { keep(costed(domain_, device_, matrix, thin, tile)); };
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
      const int64_t most = is_partial(domain_) ? std::min<int64_t>(steps, kMaxGrid) : 1;
      for (int64_t grid = is_partial(domain_) ? 2 : 1; grid <= most; grid *= 2) {
        for (int ahead = 0; ahead <= (steps > grid ? 2 : 0); ++ahead) {  // how many operands are prefetched
          tile.tensor_cores = cores_;
          tile.tensor_cores.prefetches = ahead > 0;
          tile.tensor_cores.prefetches_thin = ahead > 1;
          for (int64_t columns = kMaxBlockColumns; columns >= kMmaGroups; columns /= 2) {
            if (columns > kMmaGroups && columns / 2 >= domain_.extents[kColumnDim]) continue;
            deal_results(domain_, threads, columns, grid, tile);
            consider(tile);
          }
        }
      }
    }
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
               old.splits[kTermDim].grid, tile);
  return costed(domain, device, {domain, &Product::matrix, cores.fragment},
                {domain, &Product::thin, cores.fragment}, std::move(tile));
}

}  // namespace fusewright
