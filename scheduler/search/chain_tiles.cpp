#include "scheduler/search/chain_tiles.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <tuple>

#include "scheduler/cost/chains.h"
#include "scheduler/hardware.h"
#include "scheduler/tensor_cores/chains.h"
#include "scheduler/tiling/tile_kinds.h"

namespace fusewright {
namespace {

constexpr int kMaxInnerTerms = 32;
constexpr int kMaxFragmentRows = 32;
constexpr int kMaxChainWarps = 16;
constexpr int64_t kMaxChainWidth = 1024;  // of either matrix; no wider one fits a warp's registers
// Under batch invariance these and the number of terms fix the order of the sums.
constexpr int kFixedInnerTerms = 8;
constexpr int kFixedWarps = 4;
constexpr int kFixedCluster = 8;
constexpr int kFixedSteps = 2;  // the fewest that are worth another block

// How a tile divides the terms, and the columns of one block.
struct ChainDivision {
  int warps = 1;
  int cluster = 1;
  int64_t grid = 1;
  int columns = 1;
};

Tile chain_tile(const Domain& domain, const TensorCoreTile& cores, const ChainDivision& division) {
  Tile tile{.splits = std::vector<Split>(kMaxDimensions), .serial = kTermDim, .tensor_cores = cores};
  const int slot_rows = kMmaGroups * std::max(cores.fragment.rows, 2);
  tile.tensor_cores.row_tiles =
      static_cast<int>(ceil_div(domain.extents[kRowDim], slot_rows)) * slot_rows / kMmaRows;
  tile.tensor_cores.term_warps = division.warps;
  Split& along_rows = tile.splits[kRowDim];
  along_rows.threads = division.warps * kWarpSize / division.columns;
  along_rows.cluster = division.cluster;
  along_rows.unroll = static_cast<int>(ceil_div(domain.extents[kRowDim], along_rows.team()));
  tile.splits[kTermDim].grid = division.grid;
  tile.splits[kColumnDim].threads = division.columns;
  tile.splits[kColumnDim].grid = ceil_div(domain.extents[kColumnDim], division.columns);
  tile.splits[kBatchDim].grid = domain.extents[kBatchDim];
  return tile;
}

std::optional<RankedTile> costed_chain(const Domain& domain, const Device& device, const ChainCosts& costs,
                                       Tile tile) {
  const std::optional<ChainTime> time = estimate_chain(domain, device, costs, tile);
  if (!time) return std::nullopt;
  return RankedTile{std::move(tile), time->microseconds + time->merge_microseconds, time->merge_microseconds};
}

// Of the shapes, which grow, the one that loads the matrix in the fewest requests and lines. None is tried
// after the first that has a full vector: lanes would then leave gaps between their loads.
FragmentShape cheapest_fragment(const Domain& part, const std::vector<FragmentShape>& shapes) {
  FragmentShape best;
  double least = INFINITY;
  for (const FragmentShape& shape : shapes) {
    const Fragment fragment = plan_fragment(part, &Product::matrix, shape);
    const FragmentCosts costs(part, fragment);
    const int64_t count = ceil_div(part.extents[kRowDim], int64_t{kMmaGroups} * shape.rows) *
                          ceil_div(part.extents[kTermDim], int64_t{kMmaLanes} * shape.terms);
    const double cost = static_cast<double>(count) * (costs.requests + costs.lines);
    if (cost < least) std::tie(best, least) = std::pair(shape, cost);
    const auto is_full = [&](const VectorLoad& vector) {
      return vector.width * size_of(part.tensors[vector.tensor].dtype) == kMaxAlignment;
    };
    if (std::ranges::any_of(fragment.vectors, is_full)) break;
  }
  return best;
}

FragmentShape inner_fragment_for(const Domain& inner) {
  if (inner.order == Order::Fixed) return {1, kFixedInnerTerms};
  std::vector<FragmentShape> shapes;
  for (int terms = kMmaLaneTerms; terms <= kMaxInnerTerms; terms *= 2) shapes.push_back({1, terms});
  return cheapest_fragment(inner, shapes);
}

FragmentShape outer_fragment_for(const Domain& outer, int terms) {
  std::vector<FragmentShape> shapes;
  for (int rows = 1; rows <= kMaxFragmentRows && outer.extents[kRowDim] % rows == 0; rows *= 2)
    shapes.push_back({rows, terms});
  return cheapest_fragment(outer, shapes);
}

class ChainSearch {
 public:
  ChainSearch(const Domain& domain, const Device& device, const TileQuery& query)
      : domain_(domain),
        device_(device),
        query_(query),
        is_fixed_(domain.order == Order::Fixed),
        most_warps_(
            std::min(is_fixed_ ? kFixedWarps : kMaxChainWarps, device.max_threads_per_block / kWarpSize)) {}

  std::vector<RankedTile> run() && {
    TensorCoreTile cores{.inner_fragment = inner_fragment_for(domain_.chain->inner)};
    for (int terms = kMmaLaneTerms; terms <= (is_fixed_ ? 1 : 2) * kMmaLaneTerms; terms *= 2) {
      cores.fragment = outer_fragment_for(domain_.chain->outer, terms);
      const ChainCosts costs(domain_, cores);
      for (const ChainDivision& division :
           divisions(ceil_div(domain_.extents[kTermDim], kMmaLanes * terms))) {
        for (const bool prefetches : {true, false}) {
          cores.prefetches = prefetches;
          const Tile tile = chain_tile(domain_, cores, division);
          std::optional<RankedTile> ranked = costed_chain(domain_, device_, costs, tile);
          if (ranked && (query_.filter.empty() || matches(query_.filter, domain_, ranked->tile)))
            found_.push_back(std::move(*ranked));
        }
      }
    }
    std::ranges::stable_sort(found_, {}, &RankedTile::microseconds);
    found_.resize(std::min(length(found_), query_.count));
    return std::move(found_);
  }

 private:
  // A split reduction has as many blocks as fill the device a few times, or fewer.
  std::vector<int64_t> grids(int64_t most, int columns) const {
    const int64_t others = domain_.extents[kBatchDim] * ceil_div(domain_.extents[kColumnDim], columns);
    std::vector<int64_t> counts;
    for (const int halves : {1, 2, 4, 6, 8, 16}) {
      const int64_t count =
          std::min(most, std::max<int64_t>(halves * device_.multiprocessors / 2 / others, 2));
      if (count > 1 && std::ranges::count(counts, count) == 0) counts.push_back(count);
    }
    return counts;
  }

  std::vector<ChainDivision> divisions(int64_t chunks) const {
    const bool is_split = std::ranges::any_of(domain_.instructions, &Instruction::partial);
    const auto widest = static_cast<int>(std::min<int64_t>(
        next_power_of_two(domain_.extents[kColumnDim]), (is_fixed_ ? 1 : kMaxChainColumnTiles) * kMmaGroups));
    std::vector<ChainDivision> all;
    for (int columns = widest; columns >= std::min(widest, kMmaGroups); columns /= 2) {
      for (int warps = is_fixed_ ? most_warps_ : 2; warps <= most_warps_; warps *= 2) {
        const int64_t blocks = ceil_div(chunks, warps);
        if (is_split) {
          for (const int64_t grid : grids(blocks, columns)) all.push_back({warps, 1, grid, columns});
        } else if (is_fixed_) {
          const int64_t most = std::min(kFixedCluster, device_.max_cluster);
          const auto wanted = static_cast<uint64_t>(std::clamp<int64_t>(blocks / kFixedSteps, 1, most));
          all.push_back({warps, static_cast<int>(std::bit_floor(wanted)), 1, columns});
        } else {
          for (int cluster = 1; cluster <= device_.max_cluster && cluster / 2 < blocks; cluster *= 2)
            all.push_back({warps, cluster, 1, columns});
        }
      }
    }
    return all;
  }

  const Domain& domain_;
  const Device& device_;
  const TileQuery& query_;
  bool is_fixed_;
  int most_warps_;
  std::vector<RankedTile> found_;
};

}  // namespace

std::vector<RankedTile> rank_chain_tiles(const Domain& domain, const Device& device, const TileQuery& query) {
  const int64_t widest = std::max(domain.extents[kRowDim], domain.chain->inner.extents[kTermDim]);
  if (query.shares_launch || widest > kMaxChainWidth) return {};
  return ChainSearch(domain, device, query).run();
}

std::optional<RankedTile> retarget_chain_tile(const Tile& old, const Domain& domain, const Device& device) {
  const TensorCoreTile& cores = old.tensor_cores;
  if (domain.extents[kRowDim] % cores.fragment.rows != 0) return std::nullopt;
  const ChainDivision division{cores.term_warps, old.cluster(), old.splits[kTermDim].grid,
                               old.splits[kColumnDim].threads};
  return costed_chain(domain, device, {domain, cores}, chain_tile(domain, cores, division));
}

}  // namespace fusewright
