// Counts the resources that the tile of a chain uses.
#pragma once

#include <optional>

#include "scheduler/cost/products.h"

namespace fusewright {

// One fragment of each value that a chain's loop needs.
struct ChainCosts {
  ChainCosts(const Domain& domain, const TensorCoreTile& cores);

  FragmentCosts inner_matrix;
  FragmentCosts inner_thin;
  FragmentCosts scores;
  FragmentCosts outer_matrix;
};

// Nothing if the tile does not fit the device. Sets the tile's `resident_blocks`, `shared_bytes` and
// `early_steps`.
std::optional<ResourceUsage> count_chain_usage(const Domain& domain, const Device& device,
                                               const ChainCosts& costs, Tile& tile);

}  // namespace fusewright
