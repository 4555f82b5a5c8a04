// The tile: how each loop dimension of a kernel is mapped to the levels of the GPU. Pointwise kernels,
// reductions, scans and transposes all use this one description.
#pragma once

#include <bit>
#include <bitset>
#include <cstdint>
#include <string>
#include <vector>

namespace fusewright {

// How one loop dimension is split into factors, outermost first. A coordinate along the dimension is
//   ((((iteration * grid + block) * unroll + slot) * cluster + rank) * threads + thread) * vector + element
// where `iteration` counts the serial loop, if this dimension has it, and `rank` is a block of the cluster.
struct Split {
  int64_t grid = 1;  // independent blocks, or clusters
  int unroll = 1;    // vectors per thread; each is a "slot"
  int cluster = 1;   // blocks of one cluster
  int threads = 1;   // of one block
  int vector = 1;    // adjacent elements of one thread

  // The threads that can combine values along this dimension.
  int team() const { return cluster * threads; }
  int per_thread() const { return unroll * vector; }
  int64_t per_block() const { return int64_t{threads} * per_thread(); }
  // The elements that one cluster covers in one iteration.
  int64_t per_iteration() const { return int64_t{team()} * per_thread(); }
  bool operator==(const Split&) const = default;
};

// What stays in registers from one pass to the next.
enum class Keeps : uint8_t {
  Loads,    // the loaded inputs, still packed; values derived from them are recomputed
  Results,  // every value that a later pass uses
};

// The order in which reductions and scans combine their terms: whichever is fastest, or a fixed one (see
// tiling/batch_invariance.h).
enum class Order : uint8_t { Free, Fixed };

// Bit k stands for tensor k of a kernel. Tensors past the 64th are never staged, patched or prefetched.
using TensorSet = std::bitset<64>;
inline bool contains(const TensorSet& tensors, int tensor) {
  return static_cast<size_t>(tensor) < tensors.size() && tensors[tensor];
}

// One thread's share of an operand of the tensor cores (tensor_cores/fragments.h).
struct FragmentShape {
  int rows = 1;
  int terms = 0;
  int pair_distance = 1;  // between the two terms that share a register

  bool operator==(const FragmentShape&) const = default;
};

// How tensor cores compute the sums of a domain of products (tensor_cores/tensor_cores.h).
struct TensorCoreTile {
  FragmentShape fragment;            // of the matrix; the thin operand's has one row
  int row_tiles = 1;                 // of a warp; each is 16 rows
  int term_warps = 1;                // the warps that share the same rows, and divide their terms
  int unroll = 1;                    // chunks that a warp loads at once
  bool prefetches = false;           // loads the matrix a step ahead
  bool prefetches_thin = false;      // and the thin operand too
  bool stages_thin = false;          // each block computes the thin operand once, into shared memory
  bool prefetches_epilogue = false;  // what follows the sums has its loads before the loop
  bool starts_early = false;         // asks L2 for its first step while the previous kernel still runs
  FragmentShape inner_fragment;      // in a chain (tensor_cores/chains.h): of the inner product
  int early_steps = 0;               // and the steps that it asks L2 for, in place of `starts_early`

  bool is_used() const { return fragment.terms > 0; }
  bool operator==(const TensorCoreTile&) const = default;
};

struct Tile {
  std::vector<Split> splits;  // by dimension; dimension 0 maps to adjacent threads
  int serial = -1;            // the dimension that each thread loops over, or -1
  // Alignment peeling: dimension 0 has a scalar prologue and tail around its aligned vectors. It shifts the
  // coordinates of each thread, which all accesses share, so it is not a choice of one tensor.
  bool peels = false;
  // Tensors that go through shared memory where they lack full vectors (tiling/staging.h). If there are any,
  // `rank` and `slot` swap places in Split's formula, so each block has a contiguous range.
  TensorSet staged;
  TensorSet patched;     // tensors loaded through patches, where that saves requests (tiling/patches.h)
  TensorSet prefetched;  // tensors loaded early: for the next iteration, or for later passes
  Keeps keeps = Keeps::Loads;
  TensorCoreTile tensor_cores;  // if it is used, the splits cover the results, and the terms' blocks
  // Blocks and iterations run from the end of the data, which the previous kernel has just left in L2.
  bool backwards = false;
  // This many blocks ask L2 for these tensors while the previous kernel still runs (tiling/early_start.h).
  int64_t early_blocks = 0;
  TensorSet early_tensors;
  int shared_bytes = 0;
  int resident_blocks = 1;  // per multiprocessor; limits the registers that the compiler may use

  int threads() const;
  int cluster() const;
  int64_t blocks() const;
  bool operator==(const Tile&) const = default;
};

// The labels of a tile, as docs/tiles.md defines them. tiling/tile_kinds.h finds and names them. The last two
// are only for filters: some dimension has an unroll factor, or a vector width, above 1.
enum class TileKind : uint8_t {
  Pointwise,
  Held,
  Streamed,
  Persistent,
  TensorCores,
  Segmented,
  Scan,
  Sort,
  Split,
  Transposed,
  Cluster,
  Peeled,
  Staged,
  Patched,
  Prefetch,
  KeepsResults,
  Unrolled,
  Vectorized,
};

// Selects tiles, for tests and sweeps.
struct TileFilter {
  std::vector<TileKind> kinds;  // a tile must be all of these
  int threads = 0;              // per block; 0 matches any
  std::vector<Split> splits;    // from dimension 0 on; a factor of 0 matches any, and `grid` is ignored

  bool empty() const { return *this == TileFilter{}; }
  bool operator==(const TileFilter&) const = default;
};

// The least power of two that is at least `count`.
constexpr int64_t next_power_of_two(int64_t count) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(count)));
}

}  // namespace fusewright
