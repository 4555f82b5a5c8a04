// The largest programs that are accepted. docs/numerics-and-limits.md states them.
#pragma once

namespace fusewright {

// As in NumPy.
inline constexpr int kMaxRank = 64;
// Of a fusion, in primitives; one operation of a user takes a few.
inline constexpr int kMaxSteps = 2'000'000;

}  // namespace fusewright
