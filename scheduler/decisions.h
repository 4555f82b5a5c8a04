// All that planning decides for a graph: where it is cut, in which order the steps run, and their tiles.
#pragma once

#include <vector>

#include "scheduler/fusion/subgraph.h"
#include "scheduler/search/schedules.h"

namespace fusewright {

struct Group {
  std::vector<NodeId> members;
  Subgraph piece;
  int schedules = -1;  // its place in Decisions::schedules; a call or an empty tensor has none
};

struct Decisions {
  std::vector<std::vector<Group>> steps;  // the groups of one step share its launches
  std::vector<Schedules> schedules;       // groups of equal structure have the same
  std::vector<Refusal> refusals;
};

Decisions decide(const SubgraphExtractor& extractor, const Device& device, const PlanOptions& options);

}  // namespace fusewright
