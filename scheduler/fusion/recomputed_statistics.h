// A norm before thin products is a kernel of a few blocks, which costs a launch while memory idles. Each
// product can compute it again instead, as a statistic of its thin operand (domain/products.h). The segmenter
// puts each cut point in one group only, so the nodes of such a norm are first made ordinary nodes.
#pragma once

#include <vector>

#include "scheduler/fusion/subgraph.h"
#include "scheduler/search/schedules.h"

namespace fusewright {

// The reductions, and the cut points after them, that only products read and that are quicker to recompute.
std::vector<NodeId> find_recomputed_statistics(const SubgraphExtractor& extractor, ScheduleCache& schedules);

// Makes ordinary nodes of these cut points.
CutPoints without_cuts(CutPoints cut_points, const std::vector<NodeId>& nodes);

}  // namespace fusewright
