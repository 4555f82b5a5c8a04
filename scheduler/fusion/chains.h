// Groups each chain (ir/passes/chains.h) before the segmenter starts. The segmenter merges two groups at a
// time, and no part of a chain is worth merging without the rest.
#pragma once

#include "scheduler/fusion/group_graph.h"
#include "scheduler/fusion/subgraph.h"
#include "scheduler/search/schedules.h"

namespace fusewright {

// A chain becomes one group if the cost model finds one pass quicker than its two products and its softmax
// apart. Under a fixed order it does so wherever a tile exists, since the costs depend on the batch.
void merge_chains(GroupGraph& groups, const SubgraphExtractor& extractor, ScheduleCache& schedules,
                  Order order);

}  // namespace fusewright
