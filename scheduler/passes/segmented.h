// Segmented reductions are tiled over their values, so a block's work does not depend on the rows' lengths.
// One kernel reduces the part that each row has in each chunk of values, and a second joins a row's parts.
#pragma once

#include "ir/graph.h"
#include "scheduler/device.h"

namespace fusewright {

// Cuts each Segments into chunks, and bounds each long RowSearch by a coarse one.
Graph decompose_segmented(Graph graph, const Device& device);

}  // namespace fusewright
