// Lets small groups that do not depend on one another share their launches.
#pragma once

#include <vector>

#include "scheduler/fusion/group_graph.h"
#include "scheduler/fusion/subgraph.h"
#include "scheduler/search/schedules.h"

namespace fusewright {

// The anchors of each group in one step. Most steps have one group.
using HorizontalFusion = std::vector<std::vector<NodeId>>;

// Every step, in order. `alone` and `shared` cost a group with a launch of its own and without.
std::vector<HorizontalFusion> fuse_horizontally(GroupGraph& order, const SubgraphExtractor& extractor,
                                                ScheduleCache& alone, ScheduleCache& shared);

// No fewer than the body's parameters in the general form.
int table_words(const Body& body);

// A member's first kernel joins the bundle's first, and its second the second.
void add_to_fusion(Schedule& bundle, Schedule member, const Device& device);

}  // namespace fusewright
