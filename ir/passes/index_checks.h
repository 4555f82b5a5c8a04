// Makes kernels check every index of a gather, as a framework that computes the whole gather does.
//
// A kernel checks an index when it loads through it, and it loads only the elements that something uses.
// So `table[ids][:1]` would pass over a bad second id.
#pragma once

#include "ir/graph.h"

namespace fusewright {

// Adds a check of all its indices beside each gather that may be read only in part. Nothing uses the new
// nodes, so no pass that drops dead nodes may follow.
Graph with_complete_index_checks(Graph graph);

}  // namespace fusewright
