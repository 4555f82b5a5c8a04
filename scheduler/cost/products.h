// Counts the resources that a tile on tensor cores uses.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "scheduler/cost/resource_usage.h"
#include "scheduler/tensor_cores/fragments.h"

namespace fusewright {

// What one fragment costs its warp.
struct FragmentCosts {
  FragmentCosts(const Domain& domain, InstructionId Product::* operand, FragmentShape shape)
      : FragmentCosts(domain, plan_fragment(domain, operand, shape)) {}
  FragmentCosts(const Domain& domain, const Fragment& fragment);

  // Takes off the requests that are saved where one load serves this many chunks.
  void join_chunks(const Domain& domain, const VectorLoad& vector, int chunks);

  double instructions = 0;
  double requests = 0;
  double lines = 0;      // of the L1 cache
  double registers = 0;  // that the loads fill
  double bytes = 0;      // that the warp loads
  double narrow_bytes = 0;
  int rounds = 0;
};

// On one multiprocessor, if a thread has this many registers. 0 if a block does not fit.
int resident_blocks(const Device& device, const Tile& tile, double registers);

// What does not depend on the tile, but for the shape of its fragments.
struct ProductCosts {
  ProductCosts(const Domain& domain, FragmentShape shape);

  std::map<int, FragmentCosts> matrix;  // by the tile's `unroll`
  FragmentCosts thin;
  std::vector<FragmentCosts> statistics;
  int thin_operands = 0;             // the number of distinct ones
  double epilogue_instructions = 0;  // for each result
  int epilogue_loads = 0;
};

// Nothing if the tile does not fit the device. Sets the tile's `resident_blocks` and `shared_bytes`, and what
// it loads early.
std::optional<ResourceUsage> count_product_usage(const Domain& domain, const Device& device,
                                                 const ProductCosts& costs, Tile& tile);

}  // namespace fusewright
