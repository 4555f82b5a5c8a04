// Summaries of a kernel's passes and accesses. They do not depend on a tile's thread counts or unroll
// factors, so the search computes them once and costs many tiles from them.
#pragma once

#include <array>
#include <vector>

#include "scheduler/domain/domain.h"
#include "scheduler/tile.h"
#include "scheduler/tiling/patches.h"
#include "scheduler/tiling/staging.h"

namespace fusewright {

// An amount per element, indexed by the DimSet along which the value varies. A tile gives the number of
// elements per thread for each DimSet.
using PerElement = std::array<double, dim_bit(kMaxDimensions)>;

struct PassSummary {
  int loop = -1;  // which of the kernel's serial loops it lies in, if any
  PerElement instructions{};
  PerElement registers{};  // of all live values but loads
  std::vector<InstructionId> computed;
  std::vector<InstructionId> live_loads;
  std::vector<InstructionId> prefetched;   // for the next iteration
  std::vector<InstructionId> accesses;     // made in this pass
  std::vector<InstructionId> collectives;  // combined at its end
  std::vector<InstructionId> exchanges;
  int round_trips = 0;        // the longest chain of dependent loads
  bool reaches_dram = false;  // it has a load that is too large to come from the cache

  bool operator==(const PassSummary&) const = default;
};

// Depends only on the tile's `serial`, `keeps` and `prefetched`.
std::vector<PassSummary> summarize_passes(const Domain& domain, const Tile& tile);

// The memory pattern of one access. Code generation reads it too, to find each access's strategy.
struct AccessPattern {
  int per_request = 1;       // elements moved by one memory instruction
  int per_address = 1;       // elements that share one address computation
  int broadcast_factor = 1;  // how many of a thread's elements share one memory element
  double address_instructions = 0;
  double bytes = 0;  // distinct bytes, over the whole grid

  int fast_dim = -1;         // the dimension with the smallest stride
  int64_t stride_bytes = 0;  // that stride
  int next_dim = -1;         // the dimension that continues `fast_dim` without a gap, if any

  std::vector<ContiguousDim> contiguous_dims;  // empty unless it lacks full vectors and can be staged

  std::shared_ptr<const Patch> patch;
  Shape halo;  // of its tensor, by dimension (domain/taps.h); empty if there is none

  // For an instruction of any kind: the fraction of a thread's elements that NVRTC merges as common
  // subexpressions. Unrelated to shared memory.
  double shared_fraction = 0;
};

// By InstructionId. Depends only on the tile's vector widths, `peels` and `patched`.
std::vector<AccessPattern> access_patterns(const Domain& domain, const Tile& tile);

// The passes, with each instruction count reduced by its `shared_fraction`.
std::vector<PassSummary> without_shared_values(std::vector<PassSummary> passes, const Domain& domain,
                                               const std::vector<AccessPattern>& patterns);

}  // namespace fusewright
