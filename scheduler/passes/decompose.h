// Graph rewrites for reductions and scans that no single tile serves well.
#pragma once

#include <vector>

#include "ir/builder.h"
#include "scheduler/device.h"
#include "scheduler/tile.h"

namespace fusewright {

// A reduction with a short contiguous axis, such as 10 channels per group, is first reduced along its other
// axes. A scan with too few rows to fill the device is cut into chunks. A short reduction with a pairwise
// result (domain/axes.h) is unrolled. Also runs decompose_segmented().
Graph decompose(Graph graph, const Device& device, Order order);

// Merges partial results, which lie along `axis`, into the results of a reduction of `count` elements.
// `partials` has the first results, any second ones, and with Combiner::needs_count their element counts.
std::vector<NodeId> merge_partials(Builder& b, const Reduce& how, const std::vector<NodeId>& partials,
                                   int axis, int64_t count);

}  // namespace fusewright
