// The ways to run one group of nodes, cheapest first.
#pragma once

#include <string>
#include <vector>

#include "scheduler/plan.h"

namespace fusewright {

struct Schedules {
  // A location's buffer is a tensor of the graph, as a Domain numbers them, or the workspace.
  std::vector<Schedule> ranked;
  std::string refusal;  // why there are none, or why the cheapest is so dear
};

// `graph` is as build_domain takes it.
Schedules rank_schedules(const Graph& graph, const Device& device, const PlanOptions& options);

}  // namespace fusewright
