// Lets small groups that do not depend on one another share their launches.
#pragma once

#include <vector>

#include "scheduler/group_order.h"
#include "scheduler/piece.h"
#include "scheduler/schedules.h"

namespace fusewright {

// The anchors of each group in one step. Most steps have one group.
using Bundle = std::vector<std::vector<NodeId>>;

// Every step, in order. `alone` and `shared` cost a group with a launch of its own and without.
std::vector<Bundle> bundle_groups(GroupOrder& order, const PieceCutter& cutter, ScheduleCache& alone,
                                  ScheduleCache& shared);

// No fewer than the body's parameters in the general form.
int table_words(const Body& body);

// A member's first kernel joins the bundle's first, and its second the second.
void add_to_bundle(Schedule& bundle, Schedule member, const Device& device);

}  // namespace fusewright
