// How the threads of a block and of a cluster combine their values.
#pragma once

#include <array>

#include "scheduler/domain/domain.h"
#include "scheduler/tile.h"

namespace fusewright {

inline constexpr int kWarpSize = 32;
// What a kernel may declare without asking the driver for more, less room for mailboxes and alignment.
inline constexpr int64_t kMaxSharedBytes = int64_t{46} * 1024;

// One round through shared memory. The masks are of bits of the thread's index.
struct Round {
  unsigned agreeing = 0;  // threads that differ only in these hold the same value already
  unsigned apart = 0;     // those that differ in these are combined
  int cluster = 1;        // and so are this many blocks
  int slots = 0;          // for each value of a thread
  int shuffles = 0;       // after the reads
  int reads = 0;          // of each thread, for each value
};

struct Collective {
  int values = 1;      // of each thread
  unsigned lanes = 0;  // combined by shuffles first
  int rounds = 0;
  std::array<Round, 2> round;
};

// Peers send one another no less than 4 bytes.
constexpr DType slot_type(DType type) { return type < DType::Int32 ? DType::Int32 : type; }

// It exchanges a factor and a term where other collectives exchange one value.
inline bool is_recurrence(const Instruction& value) {
  return value.kind == InstructionKind::Scan && value.op == Op::Fma;
}

Collective plan_collective(const Instruction& collective, const Tile& tile);
// How many blocks each leave a share of a partial result.
int64_t partial_count(const Instruction& partial_store, const Tile& tile);
// The elements that a thread holds of a value that varies along these dimensions.
int per_thread(const Tile& tile, DimSet dims);

}  // namespace fusewright
