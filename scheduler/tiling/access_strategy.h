// How each load or write of a kernel reaches memory. A strategy is planned here, costed in
// cost/access_costs.cpp, and lowered by an AccessLowering in codegen/lowering/.
#pragma once

#include <variant>

#include "scheduler/tiling/patches.h"
#include "scheduler/tiling/segmented.h"
#include "scheduler/tiling/staging.h"

namespace fusewright {

// Each thread accesses its own elements in global memory, as vectors where it can.
struct Direct {};
// A scatter that combines, by atomics on global memory.
struct Atomic {};
// The same into a small tensor: each block combines its updates in a private copy in shared memory, its
// *bins*, and then makes one atomic for each bin that it used.
struct Binned {};

// A pass issues its loads in the order of these alternatives, so staged ones are in flight during the others.
// TreeLayout is the write of a segmented reduction.
using AccessStrategy = std::variant<Staging, Direct, const Patch*, Atomic, Binned, TreeLayout>;

inline bool is_atomic(const Instruction& access) {
  return access.kind == InstructionKind::Scatter && access.op != Op::Copy;
}

// The number of bins for an atomic scatter, or 0 if its tensor is too large.
int bin_capacity(const Domain& domain, const Instruction& scatter);

// `contiguous_dims` and `patch` come from the access's AccessPattern (access_patterns.h).
AccessStrategy plan_access(const Domain& domain, const Tile& tile, const Instruction& access,
                           const std::vector<ContiguousDim>& contiguous_dims, const Patch* patch);

// Whether a thread's slots along dimension 1 are adjacent, and not a team apart. That is so for the rows of
// an atomic scatter, so that the thread can combine the runs of equal targets that a sorted index has.
bool has_adjacent_rows(const Domain& domain, const Tile& tile);

}  // namespace fusewright
