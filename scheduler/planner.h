// The scheduler's entry point: from a graph to a plan.
#pragma once

#include "scheduler/plan.h"

namespace fusewright {

class PlanCache;

// Takes a simplified graph. Every valid graph has a plan. With a cache, it may take over the cuts and tiles
// of an earlier graph of nearby sizes.
Plan make_plan(Graph graph, const Device& device, const PlanOptions& options = {},
               PlanCache* plan_cache = nullptr);

}  // namespace fusewright
