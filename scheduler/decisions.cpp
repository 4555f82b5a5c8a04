#include "scheduler/decisions.h"

#include <algorithm>
#include <unordered_map>

#include "ir/error.h"
#include "scheduler/bundles.h"
#include "scheduler/segmenter.h"
#include "scheduler/step_order.h"

namespace fusewright {

Decisions decide(const PieceCutter& cutter, const Device& device, const PlanOptions& options) {
  const Graph& graph = cutter.graph();
  ScheduleCache alone(device, options);
  ScheduleCache shared(device, {.schedules_kept = 1, .order = options.order}, true);
  // Forced tiles must not change where the graph is cut.
  ScheduleCache unforced(device, {.schedules_kept = 1, .order = options.order});
  ScheduleCache& costs = options.tile_filter.empty() && options.skip_schedules == 0 ? alone : unforced;
  GroupOrder order(graph, cutter.anchors());
  const std::vector<RefusedMerge> refusals = merge_groups(order, cutter, costs);
  std::vector<Bundle> bundles = bundle_groups(order, cutter, costs, shared);

  Decisions decisions;
  std::unordered_map<GroupId, int> step_of;
  std::unordered_map<const Schedules*, int> places;
  for (const Bundle& bundle : order_for_memory(std::move(bundles), graph, cutter.anchors(), order)) {
    step_of[order.group_of(bundle[0][0])] = length(decisions.steps);
    std::vector<Group>& groups = decisions.steps.emplace_back();
    for (const std::vector<NodeId>& members : bundle) {
      Group& group = groups.emplace_back(members);
      if (!needs_kernel(graph, members[0])) continue;
      group.piece = cutter.cut(members);
      const Schedules& schedules = (bundle.size() == 1 ? alone : shared)[group.piece.graph];
      ensure(!schedules.ranked.empty(), "node ", members[0], " cannot be scheduled: ", schedules.refusal);
      const auto [place, is_new] = places.try_emplace(&schedules, length(decisions.schedules));
      if (is_new) decisions.schedules.push_back(schedules);
      group.schedules = place->second;
    }
  }
  for (const RefusedMerge& refusal : refusals) {
    const auto [first, second] =
        std::minmax(step_of[order.group_of(refusal.first)], step_of[order.group_of(refusal.second)]);
    if (first != second) decisions.refusals.push_back({first, second, refusal.reason});
  }
  return decisions;
}

}  // namespace fusewright
