// Collectives: how the threads of a block or cluster combine their values in a reduction or scan. Warp
// shuffles come first, then up to two phases through shared memory.
#pragma once

#include <array>

#include "scheduler/domain/domain.h"
#include "scheduler/hardware.h"
#include "scheduler/tile.h"

namespace fusewright {

// One shared-memory phase: threads write their values, synchronize, and read those of the others. The masks
// select bits of the thread index.
struct SharedPhase {
  unsigned replicated_mask = 0;  // threads that differ only in these bits already hold the same value
  unsigned reduced_mask = 0;     // threads that differ in these bits are combined
  int cluster = 1;               // the number of blocks that are combined
  int elements = 0;              // of shared memory, for each of Collective::values
  int shuffles = 0;              // after the reads
  int reads = 0;                 // per thread and value
};

struct Collective {
  int values = 1;          // per thread
  unsigned lane_mask = 0;  // the bits of the lane number that shuffles combine first
  int phase_count = 0;
  std::array<SharedPhase, 2> phases;
};

// The type of a value in shared memory. A store to another block of the cluster takes at least 4 bytes.
constexpr DType shared_type(DType type) { return at_least_32_bits(type); }

// A recurrence's collective combines affine maps, each of three values (codegen/device/recurrences.cuh).
inline constexpr int kWordsPerAffineMap = 3;
inline bool is_recurrence(const Instruction& instruction) {
  return instruction.kind == InstructionKind::Scan && instruction.op == Op::Fma;
}

Collective plan_collective(const Instruction& collective, const Tile& tile);
// How many partial results a split reduction writes for each output element.
int64_t partial_count(const Instruction& partial_store, const Tile& tile);
// How many elements a thread holds of a value that varies along `dims`.
int per_thread(const Tile& tile, DimSet dims);

}  // namespace fusewright
