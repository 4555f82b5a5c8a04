// Makes kernels bounds-check every index of a gather, as an eager framework does.
//
// A kernel checks an index when it loads through it, and it loads only the elements that are used. Without
// this pass, `table[ids][:1]` would not notice a bad second id.
#pragma once

#include "ir/graph.h"

namespace fusewright {

// For each gather that may be read only in part, adds nodes that check all its indices. The new nodes have no
// users, so dead code elimination must not run afterwards.
Graph with_complete_index_checks(Graph graph);

// Replaces each dead gather, scatter or segmented reduction that the user wrote by a check of its indices,
// which is never dead.
Graph with_checks_of_unused_indices(Graph graph);

}  // namespace fusewright
