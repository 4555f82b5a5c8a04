// Decides which anchors share a kernel.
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

// Merges producers with consumers, and readers of one tensor, for as long as that saves time.
std::vector<RefusedMerge> merge_groups(GroupGraph& order, const SubgraphExtractor& extractor,
                                       ScheduleCache& schedules);

}  // namespace fusewright
