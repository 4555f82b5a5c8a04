#include "scheduler/decisions.h"

#include <algorithm>
#include <unordered_map>

#include "ir/support/error.h"
#include "scheduler/fusion/chains.h"
#include "scheduler/fusion/horizontal.h"
#include "scheduler/fusion/segmenter.h"
#include "scheduler/memory/ordering.h"

namespace fusewright {
namespace {

void check_results_fit(const Graph& graph) {
  for (const Output& output : graph.outputs) {
    if (graph[output.node].elements() <= int64_t{1} << kMaxWrittenBits) continue;
    fail(ErrorKind::Value, "a kernel may write at most 2^", kMaxWrittenBits,
         " elements, but would do so for shape ", shape_text(graph[output.node].shape));
  }
}

}  // namespace

Decisions decide(const SubgraphExtractor& extractor, const Device& device, const PlanOptions& options) {
  const Graph& graph = extractor.graph();
  ScheduleCache standalone(device, options);
  ScheduleCache horizontal(device, {.schedules_kept = 1, .order = options.order}, true);
  // Forced tiles must not change where the graph is cut.
  ScheduleCache unforced(device, {.schedules_kept = 1, .order = options.order});
  ScheduleCache& costs = options.tile_filter.empty() && options.skip_schedules == 0 ? standalone : unforced;
  GroupGraph group_graph(graph, extractor.cut_points());
  merge_chains(group_graph, extractor, costs, options.order);
  const std::vector<RefusedMerge> refusals = merge_groups(group_graph, extractor, costs);
  std::vector<HorizontalFusion> fusions = fuse_horizontally(group_graph, extractor, costs, horizontal);

  Decisions decisions;
  std::unordered_map<GroupId, int> step_of;
  std::unordered_map<const Schedules*, int> indices;
  for (const HorizontalFusion& fusion :
       order_for_memory(std::move(fusions), graph, extractor.cut_points(), group_graph)) {
    step_of[group_graph.group_of(fusion[0][0])] = length(decisions.steps);
    std::vector<Group>& groups = decisions.steps.emplace_back();
    for (const std::vector<NodeId>& members : fusion) {
      Group& group = groups.emplace_back(members);
      if (!needs_kernel(graph, members[0])) continue;
      group.subgraph = extractor.extract(members);
      check_results_fit(group.subgraph.graph);
      const Schedules& schedules = (fusion.size() == 1 ? standalone : horizontal)[group.subgraph.graph];
      ensure(!schedules.ranked.empty(), "node ", members[0], " cannot be scheduled: ", schedules.refusal);
      const auto [entry, is_new] = indices.try_emplace(&schedules, length(decisions.schedules));
      if (is_new) decisions.schedules.push_back(schedules);
      group.schedules = entry->second;
    }
  }
  for (const RefusedMerge& refusal : refusals) {
    const auto [first, second] = std::minmax(step_of[group_graph.group_of(refusal.first)],
                                             step_of[group_graph.group_of(refusal.second)]);
    if (first != second) decisions.refusals.push_back({first, second, refusal.reason});
  }
  return decisions;
}

}  // namespace fusewright
