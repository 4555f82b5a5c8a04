// Finds order statistics, such as medians, without sorting.
#pragma once

#include "ir/graph.h"
#include "scheduler/device.h"

namespace fusewright {

// Replaces each ArgSort of long rows of which nothing is read but a few gathered values in each row. A GPU
// finds each by radix selection if a cluster holds the row. Otherwise it is found by counting the keys below
// thresholds, from the top digit down.
Graph lower_order_statistics(Graph graph, const Device& device);

}  // namespace fusewright
