// Finds one set of loop axes for all the reductions, scans and writes of a kernel.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace fusewright {

// A node that loops, with the index of its loop's body in the common axes.
struct Root {
  NodeId node = 0;
  NodeId body = 0;    // the value that is reduced, scanned or written
  int64_t start = 0;  // where the body lies in the concatenation that a Store writes piece by piece
  Indices at;
};

struct LoopAxes {
  Shape extents;  // variable k is axis k
  std::vector<Root> roots;
  int widest = 0;  // a root that loops over every axis
};

// Reshapes split axes into their common factors, and axes that index one tensor alike become one.
// Throws Refused if no root covers them all.
LoopAxes find_loop_axes(const Graph& graph, bool store_pieces);

}  // namespace fusewright
