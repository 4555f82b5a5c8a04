// The planner's choices for a graph: its groups, the order of the steps, and their tiles. Buffers are not
// assigned yet, so the plan cache can reuse this at other sizes.
#pragma once

#include <vector>

#include "scheduler/fusion/subgraph.h"
#include "scheduler/search/schedules.h"

namespace fusewright {

// A kernel writes at most 2 to this power elements: more than fits in any GPU, yet few enough for one grid.
inline constexpr int kMaxWrittenBits = 40;

struct Group {
  std::vector<NodeId> members;  // cut points, sorted
  Subgraph subgraph;
  int schedules = -1;  // index into Decisions::schedules; -1 for a call or an empty tensor
};

struct Decisions {
  std::vector<std::vector<Group>> steps;  // a step with several groups is a horizontal fusion
  std::vector<Schedules> schedules;       // equal subgraphs mostly share an entry
  std::vector<Refusal> refusals;
  std::vector<NodeId> recomputed;  // cut points that are in no group (fusion/recomputed_statistics.h)
};

Decisions decide(const SubgraphExtractor& given, const Device& device, const PlanOptions& options);

}  // namespace fusewright
