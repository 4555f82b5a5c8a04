#include "scheduler/tensor_cores/tensor_cores.h"

#include <algorithm>

#include "scheduler/hardware.h"

namespace fusewright {
namespace {

constexpr int64_t kMaxStatisticUnroll = 8;

}  // namespace

TensorCoreShape tensor_core_shape(const Domain& domain, const Tile& tile) {
  const TensorCoreTile& cores = tile.tensor_cores;
  TensorCoreShape shape;
  shape.row_warps = tile.threads() / kWarpSize / cores.term_warps;
  shape.warp_rows = cores.row_tiles * kMmaRows;
  shape.row_slots = shape.warp_rows / kMmaGroups / cores.fragment.rows;
  shape.block_rows = shape.row_warps * shape.warp_rows;
  const int64_t columns = std::min(domain.extents[kColumnDim], tile.splits[kColumnDim].per_block());
  shape.column_tiles = static_cast<int>(ceil_div(columns, kMmaGroups));
  shape.block_columns =
      static_cast<int>(std::min(next_power_of_two(columns), int64_t{shape.column_tiles} * kMmaGroups));
  shape.step_chunks = cores.term_warps * cores.unroll;
  shape.chunks = ceil_div(domain.extents[kTermDim], int64_t{kMmaLanes} * cores.fragment.terms);
  shape.steps = ceil_div(shape.chunks, shape.step_chunks);
  shape.block_steps = ceil_div(shape.steps, tile.splits[kTermDim].grid * tile.splits[kTermDim].cluster);
  return shape;
}

ColumnTeams::ColumnTeams(const Domain& domain, const Tile& tile, const TensorCoreShape& shape)
    : count(std::min(static_cast<int>(next_power_of_two(shape.block_columns)), tile.threads() / kWarpSize)),
      threads(tile.threads() / count),
      turns(static_cast<int>(ceil_div(shape.block_columns, count))),
      statistic_fragments(ceil_div(domain.extents[kTermDim], kStatisticTerms)),
      statistic_unroll(
          static_cast<int>(std::min(ceil_div(statistic_fragments, threads), kMaxStatisticUnroll))),
      statistic_steps(ceil_div(statistic_fragments, int64_t{threads} * statistic_unroll)),
      staged_fragments(std::min(shape.block_steps * shape.step_chunks, shape.chunks) * kMmaLanes),
      staged_unroll(ceil_div(staged_fragments, threads)) {}

int first_with_thin_operand(const Domain& domain, int product) {
  const auto is_same = [&](const Product& other) {
    return other.thin == domain.products[product].thin && other.type == domain.products[product].type;
  };
  return static_cast<int>(std::ranges::find_if(domain.products, is_same) - domain.products.begin());
}

}  // namespace fusewright
