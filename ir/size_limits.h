// The largest programs that are accepted. docs/numerics-and-limits.md states them.
#pragma once

#include <cstdint>

namespace fusewright {

struct Graph;

// As in NumPy.
inline constexpr int kMaxRank = 64;
// Per fusion. One operation of a user records a few primitives.
inline constexpr int kMaxPrimitives = 2'000'000;
// Per kernel. More than fits in any GPU's memory, yet few enough for one grid.
inline constexpr int64_t kMaxLoopElements = int64_t{1} << 40;

// Throws if a kernel would loop over more elements than that.
void check_loop_sizes(const Graph& graph);

}  // namespace fusewright
