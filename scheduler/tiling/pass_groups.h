// Orders a kernel's instructions into passes. A pass ends where threads must combine their values: a softmax
// has three, for the max, the sum and the store. A pass group is a sequence of passes that is either the body
// of one serial loop or outside any loop.
#pragma once

#include <vector>

#include "scheduler/domain/domain.h"
#include "scheduler/tile.h"

namespace fusewright {

struct Pass {
  std::vector<InstructionId> computed;  // in topological order
  std::vector<InstructionId> sinks;     // reductions, scans and writes
  std::vector<InstructionId> live_in;   // computed by earlier passes, and used by this or a later one
  std::vector<InstructionId> live_out;  // the part of `computed` that a later pass uses
};

struct PassGroup {
  bool loops = false;
  std::vector<InstructionId> prefetched;  // loaded one iteration ahead
  std::vector<Pass> passes;
};

// The tensors that have a load which can be issued early.
TensorSet prefetchable(const Domain& domain);

// Depends only on the tile's `serial`, `keeps`, `prefetched` and `prefetches_epilogue`.
std::vector<PassGroup> group_passes(const Domain& domain, const Tile& tile);

// Whether it accumulates across the iterations of the serial loop. If so, an online reduction's second result
// is a sink twice: in the loop, and in a later group that rescales it to the final max or mean.
bool spans_loop(const Instruction& instruction, int serial);
// Whether threads combine it. A Count is a constant, unless it is partial or spans the loop.
bool is_collective(const Instruction& instruction, int serial);
// Whether it is emitted inline at each use, with no statement of its own.
bool is_inlined(const Instruction& instruction, int serial);
// Whether it is a long function of doubles, such as erf. Each of its coefficients takes two instructions to
// load, so it is computed for all of a vector's elements at once, which share them.
bool shares_coefficients(const Instruction& instruction);

}  // namespace fusewright
