// The order of work in a kernel. A pass ends where threads must combine their values, and a stage is a
// run of passes inside or outside the serial loop.
#pragma once

#include <vector>

#include "scheduler/domain/domain.h"
#include "scheduler/tile.h"

namespace fusewright {

struct Pass {
  std::vector<InstructionId> computed;  // each after its operands
  std::vector<InstructionId> sinks;     // reductions, scans and writes
  std::vector<InstructionId> held;      // from earlier passes, for this one or a later one
  std::vector<InstructionId> kept;      // of `computed`, those that a later pass uses
};

struct PassGroup {
  bool loops = false;
  std::vector<InstructionId> prefetched;  // loaded one step ahead
  std::vector<Pass> passes;
};

// Reads the tile's `serial`, `hold` and `prefetch` alone.
std::vector<PassGroup> group_passes(const Domain& domain, const Tile& tile);

// Whether the value accumulates over the steps of the serial loop. The second reduction of such a pair
// is a sink twice: inside the loop, and in a later stage, which moves it to the final pivot.
bool spans_loop(const Instruction& value, int serial);
// Whether threads combine it. A Count whose total is known beforehand is a constant.
bool is_collective(const Instruction& value, int serial);
// Whether it is written where it is used, and takes no statement of its own.
bool is_immediate(const Instruction& value, int serial);

}  // namespace fusewright
