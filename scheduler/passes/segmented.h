// Rewrites segmented reductions so that a block's work does not depend on the row lengths. The values are cut
// into equal chunks: one kernel reduces each row's part of each chunk, and a second combines a row's parts.
#pragma once

#include "ir/graph.h"
#include "scheduler/device.h"

namespace fusewright {

// Cuts each Segments into chunks, and narrows each long RowSearch by a coarse search.
Graph decompose_segmented(Graph graph, const Device& device);

}  // namespace fusewright
