// The order of work in a kernel. A pass ends where threads must combine their values, and a stage is a
// run of passes inside or outside the serial loop.
#pragma once

#include <vector>

#include "scheduler/domain.h"
#include "scheduler/tile.h"

namespace fusewright {

struct Pass {
  std::vector<ValueId> computed;  // each after its operands
  std::vector<ValueId> sinks;     // reductions, scans and writes
  std::vector<ValueId> held;      // from earlier passes, for this one or a later one
  std::vector<ValueId> kept;      // of `computed`, those that a later pass uses
};

struct Stage {
  bool loops = false;
  std::vector<ValueId> prefetched;  // loaded one step ahead
  std::vector<Pass> passes;
};

// Reads the tile's `serial`, `hold` and `prefetch` alone.
std::vector<Stage> make_stages(const Domain& domain, const Tile& tile);

// Whether the value accumulates over the steps of the serial loop. The second reduction of such a pair
// is a sink twice: inside the loop, and in a later stage, which moves it to the final pivot.
bool spans_loop(const Value& value, int serial);
// Whether threads combine it. A Count whose total is known beforehand is a constant.
bool is_collective(const Value& value, int serial);
// Whether it is written where it is used, and takes no statement of its own.
bool is_immediate(const Value& value, int serial);

}  // namespace fusewright
