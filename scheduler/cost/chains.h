// Estimates the time of a chain's tile. Such a kernel has a few large blocks that live long, so unlike in
// model.h each wave of blocks is timed by itself.
#pragma once

#include <optional>

#include "scheduler/cost/products.h"

namespace fusewright {

// One fragment of each value that a chain's loop needs.
struct ChainCosts {
  ChainCosts(const Domain& domain, const TensorCoreTile& cores);

  FragmentCosts inner_matrix;
  FragmentCosts scores;
  FragmentCosts outer_matrix;
  double thin_instructions = 0;  // of the inner product, before the loop
};

struct ChainTime {
  double microseconds = 0;
  double merge_microseconds = 0;  // besides: a rough time for the merge kernel of a split reduction
};

// Nothing if the tile does not fit the device. Sets the tile's `resident_blocks`, `shared_bytes` and
// `early_steps`.
std::optional<ChainTime> estimate_chain(const Domain& domain, const Device& device, const ChainCosts& costs,
                                        Tile& tile);

}  // namespace fusewright
