// Counts what each load or write of a kernel uses, by its strategy (tiling/access_strategy.h).
#pragma once

#include <array>
#include <vector>

#include "scheduler/cost/resource_usage.h"
#include "scheduler/tiling/access_strategy.h"

namespace fusewright {

class AccessCosts {
 public:
  // Adds to `usage`, whose grid and occupancy must be known before the first pass.
  AccessCosts(const CostContext& context, const Tile& tile, ResourceUsage& usage);

  AccessStrategy strategy_of(InstructionId access) const;
  // Elements per thread: of a value that varies along `dims`, and of an access.
  double elements_along(DimSet dims) const { return elements_.at(dims); }
  double elements_of(InstructionId access) const;
  // The registers that a load fills.
  double load_registers(InstructionId load) const;
  // Staged loads and stores reuse one buffer, but loads prefetched for the next iteration need their own.
  int64_t staging_bytes() const;
  // The shared memory of segmented reductions' trees and of bins, in the passes added so far.
  int64_t own_shared_bytes() const { return own_shared_bytes_; }

  // Adds the accesses of a pass that runs `repeats` times. Passes must come in order.
  void add_pass(const PassSummary& pass, double repeats);

 private:
  struct Traffic {
    double read = 0;          // distinct bytes so far
    double unread_again = 0;  // bytes that earlier loops read, and that this loop has not read again yet
    int last_loop = -1;
  };

  // One for each strategy. `dram_bytes` is what the access moves to or from DRAM, over the whole grid.
  void add(InstructionId id, Direct, double dram_bytes);
  void add(InstructionId id, const Staging& staging, double dram_bytes);
  void add(InstructionId id, const Patch* patch, double dram_bytes);
  void add(InstructionId id, Atomic, double dram_bytes);
  void add(InstructionId id, Binned, double dram_bytes);
  void add(InstructionId id, const TreeLayout& trees, double dram_bytes);

  // This load's share of the patches that a thread fetches, one for each slot.
  double patches_of(InstructionId load, const Patch& patch) const;
  void start_loop(int loop);
  double sector_surplus(InstructionId id) const;
  double add_traffic(InstructionId id);
  void add_instructions(double count);
  void add_runs(const Instruction& access, double bytes, double run);
  void add_uncoalesced(const Instruction& access, const AccessPattern& pattern, double bytes);
  double split_sector_fraction(const AccessPattern& pattern) const;

  const CostContext& context_;
  const Domain& domain_;
  const Tile& tile_;
  ResourceUsage& usage_;
  PerElement elements_{};                         // per thread, by DimSet
  std::array<int, kMaxDimensions> warp_lanes_{};  // the lanes of a warp along each dimension
  std::vector<Traffic> traffic_;                  // by tensor
  int64_t own_shared_bytes_ = 0;
  int loop_ = 0;

  // Of the current pass.
  double repeats_ = 1;
  bool stages_loads_ = false;
  bool stages_stores_ = false;
};

}  // namespace fusewright
