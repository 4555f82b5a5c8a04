#include "scheduler/tensor_cores/tensor_cores.h"

#include <algorithm>

#include "scheduler/hardware.h"

namespace fusewright {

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
  return shape;
}

}  // namespace fusewright
