// The scheduler's entry point, from a graph to a plan:
//   1. passes/ rewrites what would be slow as it stands, such as a store of a whole input or a long scan.
//   2. fusion/ finds the cut points, and merges them into groups. A group becomes a kernel, or shares one.
//   3. To cost a group, domain/ lowers it to loops and instructions, and search/ ranks its tiles by the model
//      in cost/. tiling/ derives the details of a tile, for both that model and code generation. A CPU has
//      no tiles: see search/cpu_schedule.h.
//   4. memory/ orders the steps, and the planner gives them buffers.
#pragma once

#include "scheduler/plan.h"

namespace fusewright {

class PlanCache;

// Takes a simplified graph. Every valid graph has a plan. With a cache, it may reuse the groups and tiles of
// an earlier graph of similar sizes.
Plan make_plan(const Graph& graph, const Device& device, const PlanOptions& options = {},
               PlanCache* plan_cache = nullptr);

}  // namespace fusewright
