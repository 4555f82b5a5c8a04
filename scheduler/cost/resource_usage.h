// Counts the hardware resources that a kernel uses under one tile. model.h turns the counts into a time.
//
// First the peak of live registers and the staging buffer give the occupancy, and that gives the grid of a
// serial loop. Then each pass adds its instructions, memory traffic and stalls, times its iterations.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "scheduler/cost/pass_summary.h"
#include "scheduler/device.h"

namespace fusewright {

// Only doubles: benchmarks/tiles.py records them as a row of numbers.
struct ResourceUsage {
  double blocks = 0;
  double capacity = 0;  // blocks resident on the whole device
  double resident = 0;  // blocks resident on one multiprocessor
  double warps = 0;     // per block
  double cluster = 1;
  double iterations = 1;  // of the serial loop

  // Totals over the grid.
  double bytes_read = 0;  // from DRAM
  double bytes_written = 0;
  double bytes_reread = 0;        // by a later loop of the kernel
  double bytes_in_flight = 0;     // the reuse distance of those rereads, which L2 must hold
  double short_runs = 0;          // the number of contiguous runs, of accesses over several dimensions
  double burst_surplus = 0;       // bytes that DRAM wastes on runs shorter than a burst
  double split_sector_bytes = 0;  // written by requests that fill only part of a sector
  double narrow_bytes = 0;        // moved by requests of less than 16 bytes per thread
  double partial_bytes = 0;       // partial results written for the merge kernel
  double l2_bytes = 0;

  // Per warp.
  double instructions = 0;
  double code_size = 0;       // the same, with a loop counted once
  double requests = 0;        // loads and stores
  double lines = 0;           // L1 lines touched, and shared-memory transactions of staging
  double collective_ops = 0;  // shuffles and shared-memory accesses of collectives

  // Stalls on the critical path of one block. A trip is the latency of one load.
  double dram_trips = 0;
  double prefetched_trips = 0;
  double cache_trips = 0;
  double dependent_shuffles = 0;
  double block_barriers = 0;
  double cluster_barriers = 0;
};

// All that counting needs besides the tile.
struct CostContext {
  const Domain& domain;
  const Device& device;
  const std::vector<PassSummary>& passes;
  const std::vector<AccessPattern>& patterns;
  bool has_fixed_split = false;  // dimension 0's split is set by batch invariance, and must not change
  bool may_spill = false;        // accept a tile that needs more registers than there are
};

// Branch-and-bound test. Gets a lower bound on the tile's resource usage, with the exact grid and occupancy.
using ShouldPrune = std::function<bool(const ResourceUsage& lower_bound)>;

// Nothing if the tile does not fit the device, or is pruned. Sets the tile's `resident_blocks` and
// `shared_bytes`. The serial dimension's `grid` comes in as a limit on all blocks, and is set to its value.
std::optional<ResourceUsage> count_usage(const CostContext& context, Tile& tile,
                                         const ShouldPrune& should_prune = {});
// The same for a tile that the search has completed.
std::optional<ResourceUsage> usage_of(const Domain& domain, Tile tile, const Device& device);

}  // namespace fusewright
