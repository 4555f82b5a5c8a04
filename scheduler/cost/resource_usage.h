// What one kernel under one tile asks of the hardware, counted but not yet priced.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "scheduler/cost/pass_summary.h"
#include "scheduler/device.h"

namespace fusewright {

struct ResourceUsage {
  double blocks = 0;
  double capacity = 0;  // blocks on the whole device at once
  double resident = 0;  // on one multiprocessor
  double warps = 0;     // of a block
  double cluster = 1;
  double steps = 1;

  // Of the whole grid.
  double bytes_read = 0;  // from DRAM
  double bytes_written = 0;
  double short_runs = 0;          // stretches of memory that a block leaves before their row ends
  double burst_surplus = 0;       // bytes that DRAM moves beyond runs shorter than a burst
  double split_sector_bytes = 0;  // written by stores that fill no whole sector
  double narrow_bytes = 0;        // moved by requests of less than 16 bytes a thread
  double partial_bytes = 0;       // for the second step
  double l2_bytes = 0;

  // Of one warp.
  double instructions = 0;
  double code_size = 0;  // the same, with a loop counted once
  double requests = 0;   // loads and stores
  double lines = 0;      // of the L1 cache that its requests touch
  double exchanges = 0;  // shuffles, and accesses to shared memory

  // What a block waits for, one after another.
  double dram_trips = 0;
  double prefetched_trips = 0;
  double cache_trips = 0;
  double shuffle_steps = 0;
  double block_rounds = 0;
  double cluster_rounds = 0;
};

struct Costing {
  const Domain& domain;
  const Device& device;
  const std::vector<PassSummary>& passes;
  const std::vector<AccessShape>& shapes;
  bool is_fixed = false;  // dimension 0 has the only split that it may have
  bool may_spill = false;
};

// Gets demands of which none is above the tile's own, and of which the grid and residency are exact.
using ShouldPrune = std::function<bool(const ResourceUsage& least)>;

// Nothing if the tile does not fit the device. Completes the tile with what follows from its registers:
// the resident blocks, and the grid of a serial loop that blocks share. With `should_prune`, it may give up
// early.
std::optional<ResourceUsage> count_usage(const Costing& costing, Tile& tile,
                                         const ShouldPrune& should_prune = {});

}  // namespace fusewright
