// Axis unification: finds one set of loop axes for all the reductions, scans and writes of a kernel.
//   1. Each root starts with a fresh variable for each axis of its loop.
//   2. Its index is propagated towards the inputs. A reshape splits variables into factors, so that the index
//      stays affine where it can.
//   3. Where two roots reach the same node, the variables that have equal strides in it are unified.
//   4. A variable that reads the first results of a sort or a scan is *extended* to the whole axis, and its
//      roots get a bound.
//   5. Variables that the largest root still lacks are paired with its own, by extent.
#pragma once

#include <vector>

#include "scheduler/domain/domain.h"

namespace fusewright {

// A value is *pairwise* if it has this many times more elements than any tensor that it is computed from, as
// the N x M distances between two sets of points do.
inline constexpr int64_t kMinPairwiseRatio = 16;

// A reduction, scan, sort or write, with its position in the common loop.
struct Root {
  NodeId node = 0;
  NodeId body = 0;    // the value that is reduced, scanned or written
  int64_t start = 0;  // offset of `body` in a concatenation that is stored operand by operand
  Indices at;         // the index of `body`, over the loop axes
  Indices bounds;     // it has an element only where all of these are negative
};

struct LoopAxes {
  Shape extents;  // variable k is axis k
  std::vector<Root> roots;
  int largest = 0;  // the root with the most elements; it loops over every axis, unless the graph is pairwise
                    // or a chain
};

// With `splits_concat_stores`, each operand of a stored concatenation is a root. Throws Refused if no root's
// loop can contain all the others.
LoopAxes find_loop_axes(const Graph& graph, bool splits_concat_stores, Processor processor);

}  // namespace fusewright
