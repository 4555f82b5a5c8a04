// The largest programs that are accepted. docs/numerics-and-limits.md states them.
#pragma once

#include <cstdint>

namespace fusewright {

struct Graph;

// As in NumPy.
inline constexpr int kMaxRank = 64;
// Of a fusion, in primitives; one operation of a user takes a few.
inline constexpr int kMaxSteps = 2'000'000;
// More than any GPU holds, and few enough for one grid.
inline constexpr int64_t kMaxLoopElements = int64_t{1} << 40;

void check_loop_sizes(const Graph& graph);

}  // namespace fusewright
