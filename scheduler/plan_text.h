// Plans and tiles as text, for people.
#pragma once

#include "scheduler/plan.h"

namespace fusewright {

// The operations of a graph, on one line.
std::string operations_text(const Graph& graph);
// One line, such as "held; d1 = grid; d0 = 4 unrolled x 128 threads x 8 elements; blocks of 128".
// docs/tiles.md defines the words.
std::string tile_text(const Body& body);
// The same, or for a horizontal fusion "shared by" and the number of bodies.
std::string launch_text(const Launch& launch);
// Every step with its tile, and the reason for every refused merge. `chosen` gives, by step, the rank of the
// schedule that runs; if it is empty, the cheapest is shown.
std::string plan_text(const Plan& plan, const std::vector<int>& chosen = {});

}  // namespace fusewright
