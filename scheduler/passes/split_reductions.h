// Reductions and scans that no single tile serves well, as two that tiles do.
#pragma once

#include <vector>

#include "ir/builder.h"
#include "scheduler/device.h"
#include "scheduler/tile.h"

namespace fusewright {

// A reduction whose contiguous run is shorter than a few vectors, as with 10 channels a group, first
// reduces by channel. A scan of too few rows to fill the device is cut into chunks.
Graph decompose(Graph graph, const Device& device, Order order);

// The results of a reduction of `count` elements, from those of its shares, which lie along `axes`.
// The third of SumSquares' shares is the number of elements in each.
std::vector<NodeId> merge_partials(Builder& b, Reducer reducer, const std::vector<NodeId>& shares,
                                   const std::vector<int>& axes, int64_t count);

}  // namespace fusewright
