// Summaries of a kernel's passes. They do not depend on a tile's thread counts or unroll
// factors, so the search computes them once and costs many tiles from them.
#pragma once

#include <array>
#include <vector>

#include "scheduler/domain/domain.h"
#include "scheduler/tile.h"
#include "scheduler/tiling/access_patterns.h"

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
  std::vector<InstructionId> sorts;        // which `collectives` leaves out
  std::vector<InstructionId> running_top_ks;
  std::vector<InstructionId> exchanges;
  int round_trips = 0;        // the longest chain of dependent loads
  bool reaches_dram = false;  // it has a load that is too large to come from the cache

  bool operator==(const PassSummary&) const = default;
};

// Depends only on the tile's `serial`, `keeps` and `prefetched`.
std::vector<PassSummary> summarize_passes(const Domain& domain, const Tile& tile);

// The passes, with each instruction count reduced by its `redundant_fraction`.
std::vector<PassSummary> without_redundant_values(std::vector<PassSummary> passes, const Domain& domain,
                                                  const std::vector<AccessPattern>& patterns);

}  // namespace fusewright
