// Turns each ArgSort, and the gathers of its sorted values, into sorts of integer keys.
#pragma once

#include "ir/graph.h"
#include "scheduler/device.h"
#include "scheduler/tile.h"

namespace fusewright {

// A key has an element's order in its high bits. If the positions are used, they are its low bits, so that no
// two keys are equal, and ties go to the lowest position. Values and positions are then read from the sorted
// keys. A sort of which only the first elements are read finds only those.
Graph lower_sorts(Graph graph, const Device& device, Order order);

}  // namespace fusewright
