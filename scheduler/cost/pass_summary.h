// What each pass of a kernel asks of one thread, summed so that a tile can be costed quickly.
#pragma once

#include <array>
#include <vector>

#include "scheduler/domain/domain.h"
#include "scheduler/tile.h"
#include "scheduler/tiling/staging.h"

namespace fusewright {

// An amount for each element of a value, by the dimensions along which the value varies.
using PerElement = std::array<double, dim_bit(kMaxDimensions)>;

struct PassSummary {
  int loop = -1;  // which of the kernel's serial loops it lies in, if any
  PerElement instructions{};
  PerElement registers{};  // all that is live but loads
  std::vector<InstructionId> live_loads;
  std::vector<InstructionId> prefetched;   // for the next step
  std::vector<InstructionId> accesses;     // made in this pass
  std::vector<InstructionId> collectives;  // combined at its end
  int round_trips = 0;                     // to memory, one after another
  bool reaches_dram = false;               // with a load that is too large to come from the cache

  bool operator==(const PassSummary&) const = default;
};

// Reads the tile's `serial`, `hold` and `prefetch` alone.
std::vector<PassSummary> summarize_passes(const Domain& domain, const Tile& tile);

// How one access meets memory.
struct AccessShape {
  int per_request = 1;  // elements that one instruction moves
  int per_address = 1;  // elements that share one computed address
  int per_element = 1;  // lanes that share one element
  double address_instructions = 0;
  double bytes = 0;  // that the whole grid reaches

  int fast_dim = -1;  // the dimension of the smallest step through memory, and that step in bytes
  int64_t step = 0;
  int next_dim = -1;  // along which rows of that dimension follow one another without a gap

  std::vector<ContiguousDim> contiguous_dims;  // empty unless it lacks full vectors and could be relayed
};

// By value. Reads the tile's vector widths and `peels` alone.
std::vector<AccessShape> shape_accesses(const Domain& domain, const Tile& tile);

}  // namespace fusewright
