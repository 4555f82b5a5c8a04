// Plans and tiles as text, for people.
#pragma once

#include "scheduler/plan.h"

namespace fusewright {

// What a graph computes, in a line.
std::string operations_text(const Graph& graph);
// One line. It names the kinds of the tile: pointwise, transposed, held, streamed, split, cluster,
// persistent, scan, ragged ends, relayed.
std::string tile_text(const Body& body);
// The same, or for several bodies "shared by" and their number.
std::string launch_text(const Launch& launch);
// Every step with its tile, and the reason for every split. `chosen` has the rank of the schedule that
// runs, by step; where it is empty, the cheapest is shown.
std::string plan_text(const Plan& plan, const std::vector<int>& chosen = {});

}  // namespace fusewright
