// The fitted constants of the cost model. `benchmarks/fit_costs.py --write` rewrites their values, and reads
// the names from this file.
#pragma once

namespace fusewright {

// Times are in microseconds.
struct CostConstants {
  double launch = 0.79;
  double per_instruction_of_code = 0.00094;

  // Throughput limits.
  double read_speed = 1.07;          // relative to a copy's bandwidth
  double bytes_per_short_run = 5.5;  // DRAM bytes lost per contiguous run
  double burst_waste = 0.21;         // per byte of burst surplus
  double l2_bytes_per_short_run = 34;
  double split_sector_waste = 0.59;  // per byte written to part of a sector
  double l2_split_sector_waste = 1;  // the same in L2
  double partial_weight = 0.96;      // per byte of partial results
  double narrow_waste = 0.03;        // per byte moved in requests of under 16 bytes
  double usable_l2 = 0.5;            // the fraction of L2 that keeps data for a second read
  double reread_waste = 0.05;        // per byte that is read again
  double l2_speed = 1.5;             // relative to a copy's bandwidth
  double bytes_per_cycle = 64;       // between L2 and one multiprocessor
  double issue_slots = 1;            // per counted instruction
  double cycles_per_line = 0.45;
  double cycles_per_collective_op = 2.7;
  double block_dispatch = 0.00072;

  // The latency of one block.
  double block_start = 0.14;
  double start_per_cluster_block = 0.07;
  double dram_trip = 0.56;
  double prefetched_trip = 0.3;
  double cache_trip = 0.28;
  double shuffle_latency = 0.0098;
  double block_barrier = 0.021;
  double block_barrier_per_warp = 0.0057;
  double cluster_barrier = 0.13;
  double cluster_barrier_per_block = 0.057;
  double cycles_per_instruction = 1.6;  // for a warp that never stalls
  double cycles_per_request = 13;
  double own_issue_fraction = 0.36;     // of the time to issue the block's instructions
  double own_transfer_fraction = 0.34;  // of the time to transfer the block's bytes
  double prefetch_overlap = 0.63;       // of that transfer time, hidden by prefetching

  // The tail, in which the device is not full, and latency that resident blocks fail to hide.
  double drain_fraction = 0.72;
  double exposed_fraction = 0.14;  // of a block's lifetime
  double lockstep_fraction = 0.1;  // of the lifetime of a loop that loads nothing across its barriers
  double single_wave_tail = 0.13;
  double needless_prefetch = 0.1;  // of a loop's time, if many waves of blocks hide its latency anyway
};

}  // namespace fusewright
