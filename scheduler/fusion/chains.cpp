#include "scheduler/fusion/chains.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <set>

#include "ir/passes/chains.h"
#include "scheduler/domain/domain.h"
#include "scheduler/search/cpu_schedule.h"

namespace fusewright {
namespace {

// The groups on any path from the inner product to one of the chain's sums, in order. Nothing else can come
// between them.
std::vector<GroupId> groups_of_chain(const GroupGraph& groups, const ChainNodes& chain) {
  const auto is_earlier = [&](GroupId a, GroupId b) { return groups.position(a) < groups.position(b); };
  std::set<GroupId> on_path = {groups.group_of(chain.outer)};
  for (const NodeId sum : chain.sums) on_path.insert(groups.group_of(sum));
  const GroupId last = std::ranges::max(on_path, is_earlier);
  std::set<GroupId, decltype(is_earlier)> reached({groups.group_of(chain.inner)}, is_earlier);
  for (auto group = reached.begin(); group != reached.end() && is_earlier(*group, last); ++group)
    reached.insert(groups.successors(*group).begin(), groups.successors(*group).end());
  std::vector<GroupId> found;
  for (const GroupId group : std::views::reverse(reached)) {
    const auto is_on_path = [&](GroupId other) { return on_path.contains(other); };
    if (!is_on_path(group) && std::ranges::none_of(groups.successors(group), is_on_path)) continue;
    on_path.insert(group);
    found.insert(found.begin(), group);
  }
  return found;
}

}  // namespace

void merge_chains(GroupGraph& groups, const SubgraphExtractor& extractor, ScheduleCache& schedules,
                  Order order) {
  if (is_cpu(schedules.device())) return;
  const auto schedules_of = [&](const std::vector<GroupId>& merged) -> const std::vector<Schedule>& {
    std::vector<NodeId> members;
    for (const GroupId group : merged)
      members.insert(members.end(), groups.members(group).begin(), groups.members(group).end());
    std::ranges::sort(members);
    return schedules[extractor.extract(members).graph].ranked;
  };
  const auto microseconds = [&](const std::vector<GroupId>& merged) {
    const std::vector<Schedule>& ranked = schedules_of(merged);
    return ranked.empty() ? INFINITY : ranked[0].microseconds;
  };
  for (const ChainNodes& chain : find_chains(extractor.graph())) {
    const std::vector<GroupId> all = groups_of_chain(groups, chain);
    std::vector<GroupId> softmax = all;
    std::erase(softmax, chain.inner);
    std::erase(softmax, chain.outer);
    const auto is_call = [&](GroupId group) { return extractor.graph()[group].is<Opaque>(); };
    if (softmax.empty() || softmax.size() + 2 != all.size() || std::ranges::any_of(all, is_call)) continue;
    const std::vector<Schedule>& together = schedules_of(all);
    if (together.empty() || !together[0].launches[0].bodies[0].domain->chain) continue;
    if (order == Order::Free && together[0].microseconds > microseconds({chain.inner}) +
                                                               microseconds(softmax) +
                                                               microseconds({chain.outer}))
      continue;
    for (size_t k = 1; k < all.size(); ++k) groups.merge(all[0], all[k]);
  }
}

}  // namespace fusewright
