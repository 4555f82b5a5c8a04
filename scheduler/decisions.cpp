#include "scheduler/decisions.h"

#include <algorithm>
#include <unordered_map>

#include "ir/support/error.h"
#include "scheduler/fusion/chains.h"
#include "scheduler/fusion/horizontal.h"
#include "scheduler/fusion/recomputed_statistics.h"
#include "scheduler/fusion/segmenter.h"
#include "scheduler/fusion/shared_products.h"
#include "scheduler/memory/ordering.h"
#include "scheduler/search/cpu_schedule.h"

namespace fusewright {
namespace {

void check_results_fit(const Graph& graph) {
  for (const Output& output : graph.outputs) {
    if (graph[output.node].elements() <= int64_t{1} << kMaxWrittenBits) continue;
    fail(ErrorKind::Value, "a kernel may write at most 2^", kMaxWrittenBits,
         " elements, but would do so for shape ", shape_text(graph[output.node].shape));
  }
}

// The members of a horizontal fusion get schedules of their own, if sharing the device changes their tiles.
void retile_members(std::vector<Group>& members, Decisions& decisions, SharedProductTiles& tiles) {
  std::vector<Schedules> own;
  for (const Group& member : members) own.push_back(decisions.schedules[member.schedules]);
  std::vector<Body*> bodies;
  for (Schedules& schedules : own) bodies.push_back(schedules.ranked[0].launches[0].bodies.data());
  if (!tiles.retile(bodies)) return;
  for (size_t k = 0; k < members.size(); ++k) {
    members[k].schedules = length(decisions.schedules);
    decisions.schedules.push_back(std::move(own[k]));
  }
}

}  // namespace

Decisions decide(const SubgraphExtractor& given, const Device& device, const PlanOptions& options) {
  const Graph& graph = given.graph();
  ScheduleCache standalone(device, options);
  ScheduleCache horizontal(device, {.schedules_kept = 1, .order = options.order}, true);
  // Forced tiles must not change where the graph is cut.
  ScheduleCache unforced(device, {.schedules_kept = 1, .order = options.order});
  ScheduleCache& costs = options.tile_filter.empty() && options.skip_schedules == 0 ? standalone : unforced;
  Decisions decisions;
  if (options.order == Order::Free && !is_cpu(device))
    decisions.recomputed = find_recomputed_statistics(given, costs);
  const CutPoints cut_points = without_cuts(given.cut_points(), decisions.recomputed);
  const SubgraphExtractor extractor(given, cut_points);
  GroupGraph group_graph(graph, extractor.cut_points());
  merge_chains(group_graph, extractor, costs, options.order);
  const std::vector<RefusedMerge> refusals = merge_groups(group_graph, extractor, costs);
  std::vector<HorizontalFusion> fusions = fuse_horizontally(group_graph, extractor, costs, horizontal);

  SharedProductTiles shared_tiles(device);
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
    if (groups.size() > 1) retile_members(groups, decisions, shared_tiles);
  }
  for (const RefusedMerge& refusal : refusals) {
    const auto [first, second] = std::minmax(step_of[group_graph.group_of(refusal.first)],
                                             step_of[group_graph.group_of(refusal.second)]);
    if (first != second) decisions.refusals.push_back({first, second, refusal.reason});
  }
  return decisions;
}

}  // namespace fusewright
