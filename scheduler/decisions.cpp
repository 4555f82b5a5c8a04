#include "scheduler/decisions.h"

#include <algorithm>
#include <unordered_map>

#include "ir/support/error.h"
#include "scheduler/fusion/horizontal.h"
#include "scheduler/fusion/segmenter.h"
#include "scheduler/memory/ordering.h"

namespace fusewright {

Decisions decide(const SubgraphExtractor& extractor, const Device& device, const PlanOptions& options) {
  const Graph& graph = extractor.graph();
  ScheduleCache alone(device, options);
  ScheduleCache shared(device, {.schedules_kept = 1, .order = options.order}, true);
  // Forced tiles must not change where the graph is cut.
  ScheduleCache unforced(device, {.schedules_kept = 1, .order = options.order});
  ScheduleCache& costs = options.tile_filter.empty() && options.skip_schedules == 0 ? alone : unforced;
  GroupGraph order(graph, extractor.cut_points());
  const std::vector<RefusedMerge> refusals = merge_groups(order, extractor, costs);
  std::vector<HorizontalFusion> bundles = fuse_horizontally(order, extractor, costs, shared);

  Decisions decisions;
  std::unordered_map<GroupId, int> step_of;
  std::unordered_map<const Schedules*, int> places;
  for (const HorizontalFusion& bundle :
       order_for_memory(std::move(bundles), graph, extractor.cut_points(), order)) {
    step_of[order.group_of(bundle[0][0])] = length(decisions.steps);
    std::vector<Group>& groups = decisions.steps.emplace_back();
    for (const std::vector<NodeId>& members : bundle) {
      Group& group = groups.emplace_back(members);
      if (!needs_kernel(graph, members[0])) continue;
      group.piece = extractor.cut(members);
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
