// The segmenter: decides which cut points share a kernel, by greedy merging.
//
// Candidates are pairs of a producer and a consumer, or of two readers of one tensor (siblings). A priority
// queue orders them by the memory traffic that a merge would save. A pair merges if that makes no cycle, the
// merged subgraph has a schedule, and the cost model finds it under 2% slower than two kernels. The merged
// group's candidates then enter the queue.
#pragma once

#include <string>
#include <vector>

#include "scheduler/fusion/group_graph.h"
#include "scheduler/fusion/subgraph.h"
#include "scheduler/search/schedules.h"

namespace fusewright {

struct RefusedMerge {
  GroupId first = 0;
  GroupId second = 0;
  std::string reason;
};

// Whether a group is neither a call nor an empty tensor.
bool needs_kernel(const Graph& graph, GroupId group);

// Whether it would have too many parameters, or take too long to plan or to compile, as one kernel.
bool is_too_large(const Subgraph& subgraph);

// Merges groups in place. Returns the reason for each remaining pair that was tried.
std::vector<RefusedMerge> merge_groups(GroupGraph& groups, const SubgraphExtractor& extractor,
                                       ScheduleCache& schedules);

}  // namespace fusewright
