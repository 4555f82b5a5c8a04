// Graph rewrites for reductions and scans that no single tile serves well.
#pragma once

#include <vector>

#include "ir/builder.h"
#include "scheduler/device.h"
#include "scheduler/tile.h"

namespace fusewright {

// A reduction with a short contiguous axis, such as 10 channels per group, is first reduced along its other
// axes. A scan with too few rows to fill the device is cut into chunks. Also runs decompose_segmented().
Graph decompose(Graph graph, const Device& device, Order order);

// Combines partial results, which lie along `axes`, into the results of a reduction of `count` elements. For
// SumSquares, partials[2] is the number of elements in each.
std::vector<NodeId> merge_partials(Builder& b, Reducer reducer, const std::vector<NodeId>& partials,
                                   const std::vector<int>& axes, int64_t count);

}  // namespace fusewright
