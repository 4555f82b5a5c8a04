#include "scheduler/tensor_cores/chains.h"

#include "scheduler/hardware.h"

namespace fusewright {

ChainShape chain_shape(const Domain& domain, const Tile& tile) {
  const TensorCoreTile& cores = tile.tensor_cores;
  ChainShape shape;
  shape.warps = tile.threads() / kWarpSize;
  shape.cluster = tile.cluster();
  shape.parts = shape.cluster * tile.splits[kTermDim].grid;
  shape.chunk_terms = kMmaLanes * cores.fragment.terms;
  shape.chunks = ceil_div(domain.extents[kTermDim], shape.chunk_terms);
  shape.inner_slots = shape.chunk_terms / kMmaGroups;
  shape.inner_chunks = static_cast<int>(
      ceil_div(domain.chain->inner.extents[kTermDim], int64_t{kMmaLanes} * cores.inner_fragment.terms));
  shape.rows = cores.row_tiles * kMmaRows;
  shape.row_slots = shape.rows / kMmaGroups / cores.fragment.rows;
  shape.block_columns = tile.splits[kColumnDim].threads;
  shape.column_tiles = static_cast<int>(ceil_div(shape.block_columns, kMmaGroups));
  shape.inner_sums = kMaxChainColumnTiles / shape.column_tiles;
  shape.thin_operands = static_cast<int>(ceil_div(shape.inner_chunks, shape.inner_sums));
  shape.merged_rows = static_cast<int>(ceil_div(domain.extents[kRowDim], tile.splits[kRowDim].threads));
  return shape;
}

int chain_shared_bytes(const Domain& domain, const Tile& tile) {
  const ChainShape shape = chain_shape(domain, tile);
  const int per_column = 1 + length(domain.chain->totals);
  int floats = shape.warps * shape.block_columns * (shape.pitch() + per_column);
  if (shape.cluster > 1)
    floats +=
        shape.cluster * (tile.splits[kRowDim].unroll * tile.threads() + shape.block_columns * per_column);
  return floats * size_of(DType::Float32);
}

}  // namespace fusewright
