// How each access moves through memory under a tile's vector widths. Its strategy and its cost follow from
// it.
#pragma once

#include <memory>
#include <vector>

#include "scheduler/domain/domain.h"
#include "scheduler/tile.h"
#include "scheduler/tiling/patches.h"
#include "scheduler/tiling/staging.h"

namespace fusewright {

struct AccessPattern {
  int per_request = 1;       // elements moved by one memory instruction
  int per_address = 1;       // elements that share one address computation
  int broadcast_factor = 1;  // how many of a thread's elements share one memory element
  double address_instructions = 0;
  double bytes = 0;  // distinct bytes, over the whole grid

  int fast_dim = -1;           // the dimension with the smallest stride
  int64_t stride_bytes = 0;    // that stride
  int next_dim = -1;           // the dimension that continues `fast_dim` without a gap, if any
  int64_t row_alignment = 0;   // in bytes, of the start of each row along `fast_dim`; at most a sector
  int64_t gathered_bytes = 0;  // of the range in which a gather picks adjacent elements, or 0

  std::vector<ContiguousDim> contiguous_dims;  // empty unless it lacks full vectors and can be staged

  std::shared_ptr<const Patch> patch;
  Shape halo;  // of its tensor, by dimension (domain/taps.h); empty if there is none

  // For an instruction of any kind: the fraction of a thread's elements that NVRTC merges as common
  // subexpressions.
  double redundant_fraction = 0;
};

// By InstructionId. Depends only on the tile's vector widths, `peels` and `patched`.
std::vector<AccessPattern> access_patterns(const Domain& domain, const Tile& tile);

// About how many GPU instructions compute the index.
double index_instructions(const Index& index);

}  // namespace fusewright
