// Turns a store that overwrites a whole input into writes of only the elements that change.
//
// Front ends record `x[a:b] = y` and `x[i] = y` without mutation, as a concatenation or a scatter that gives
// the next *version* of x, and store the last version into x. This pass finds that chain of versions, and
// replaces it by a chain of scatters on the input's own memory. Whatever reads a version must then run before
// the scatter that makes the next one; fusion/group_graph.h orders them.
#pragma once

#include <set>

#include "ir/graph.h"

namespace fusewright {

// Each write may take a launch of its own, which costs as much as moving `launch_bytes`. The inputs at the
// `excluded` positions are left alone.
Graph with_updates_in_place(const Graph& graph, double launch_bytes, const std::set<int>& excluded);

}  // namespace fusewright
