// Horizontal fusion: small independent groups, its *members*, share one launch, and each gets a range of its
// blocks. "Fusion" here never means the Fusion of ir/definition/.
#pragma once

#include <vector>

#include "scheduler/fusion/group_graph.h"
#include "scheduler/fusion/subgraph.h"
#include "scheduler/hardware.h"
#include "scheduler/search/schedules.h"

namespace fusewright {

// The groups of one step, each as its cut points. Most steps have one group.
using HorizontalFusion = std::vector<std::vector<NodeId>>;

// Returns every step, in order. Greedily adds each small group to a recent fusion that has room for it.
// `standalone` costs a group with its own launch, and `horizontal` as a member of a fusion.
std::vector<HorizontalFusion> fuse_horizontally(GroupGraph& groups, const SubgraphExtractor& extractor,
                                                ScheduleCache& standalone, ScheduleCache& horizontal);

inline constexpr int kMaxParameterWords = kMaxParameterBytes / 8;

// An upper bound on the 8-byte parameters that codegen/lowering/parameters.h makes for dynamic shapes.
int parameter_words(const Body& body);

// A member's first kernel joins the fusion's first, and its merge kernel, if any, the second.
void add_to_fusion(Schedule& fusion, Schedule member, const Device& device);

}  // namespace fusewright
