// Shared-memory staging, for accesses that threads cannot vectorize, such as short rows of odd length. The
// block copies its part of the tensor between global and shared memory in aligned 16-byte chunks, and each
// thread accesses its own elements in shared memory.
#pragma once

#include <optional>
#include <vector>

#include "scheduler/domain/domain.h"
#include "scheduler/tile.h"

namespace fusewright {

// One of the dimensions along which an access is contiguous.
struct ContiguousDim {
  int dim = 0;
  int64_t stride = 1;
  int64_t factor = 0;  // divides the offset where this dimension and the faster ones are 0
};

// Fastest first; each one's stride is the span of those before it. Empty if the access cannot be staged: it
// must be an unguarded load or a store over all dimensions, whose index does not depend on data.
std::vector<ContiguousDim> find_contiguous_dims(const Domain& domain, const Instruction& access);

// The staged access strategy. A block's part of a tensor is a set of contiguous runs. A run has the same
// address modulo 16 in shared memory as in global memory.
struct Staging {
  int fastest = 0;          // the dimension with stride 1
  DimSet covered_dims = 0;  // the dimensions that each run covers completely
  ContiguousDim slowest;    // the slowest dimension of a run, of which it covers the block's part
  DimSet outer_dims = 0;    // the remaining dimensions, which enumerate the runs
  int runs = 1;
  int64_t run_bytes = 0;
  int pitch = 0;         // from one run to the next in shared memory, in chunks
  bool aligned = false;  // every run starts on a chunk boundary

  int chunks() const { return runs * pitch; }
};

// Nothing unless the runs are long enough.
std::optional<Staging> plan_staging(const Domain& domain, const Tile& tile, const Instruction& access,
                                    const std::vector<ContiguousDim>& contiguous_dims);

// Whether a misaligned vector is read as aligned 32-bit words and shifted into place.
constexpr bool uses_shifted_load(int alignment, int64_t vector_bytes) {
  return alignment < 4 && vector_bytes >= 8;
}

// How many shared-memory transactions a warp's request takes, at `request_bytes` per thread.
int bank_conflicts(const Tile& tile, const Instruction& access,
                   const std::vector<ContiguousDim>& contiguous_dims, const Staging& staging,
                   int request_bytes);

}  // namespace fusewright
