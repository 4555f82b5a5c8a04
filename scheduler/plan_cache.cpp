#include "scheduler/plan_cache.h"

#include <algorithm>
#include <map>

#include "scheduler/fusion/horizontal.h"
#include "scheduler/fusion/recomputed_statistics.h"
#include "scheduler/hardware.h"

namespace fusewright {
namespace {

constexpr size_t kMaxCachedPlans = 64;

// Within a factor of 1.5.
bool is_near(int64_t first, int64_t second) {
  return 2 * std::max(first, second) <= 3 * std::min(first, second);
}

// Compares all that the order of the steps depends on. retarget() checks what each kernel depends on.
bool is_alike(const Node& first, const Node& second) {
  if (first.operation.index() != second.operation.index() || first.dtype != second.dtype ||
      first.operands != second.operands || !std::ranges::equal(first.shape, second.shape, is_near))
    return false;
  if (first.is<Store>()) return first.as<Store>().into == second.as<Store>().into;
  return !first.is<Input>() || first.as<Input>().overlap_class == second.as<Input>().overlap_class;
}

bool is_alike(const Graph& first, const Graph& second) {
  const auto nodes_match = [](const Node& a, const Node& b) { return is_alike(a, b); };
  return std::ranges::equal(first.nodes, second.nodes, nodes_match) &&
         std::ranges::equal(first.outputs, second.outputs, {}, &Output::node, &Output::node);
}

// A horizontal fusion may be at the limit of kernel parameters, so no member may need more at the new sizes.
bool needs_more_parameters(const Schedules& next, const Schedules& old) {
  const auto words = [](const Launch& launch) { return parameter_words(launch.bodies[0]); };
  return !std::ranges::equal(next.ranked[0].launches, old.ranked[0].launches, std::less_equal{}, words,
                             words);
}

// Of a horizontal fusion, whose members each have their own.
int64_t shared_bytes_of(const std::vector<Group>& members, const Decisions& decisions) {
  const auto own = [](const Launch& launch) { return launch.bodies[0].tile.shared_bytes; };
  int64_t bytes = 0;
  for (const Group& member : members)
    bytes += own(std::ranges::max(decisions.schedules[member.schedules].ranked[0].launches, {}, own));
  return bytes;
}

std::optional<Decisions> retarget_decisions(const Decisions& old, const SubgraphExtractor& given,
                                            const Device& device) {
  Decisions next{.refusals = old.refusals, .recomputed = old.recomputed};
  const CutPoints cut_points = without_cuts(given.cut_points(), old.recomputed);
  const SubgraphExtractor extractor(given, cut_points);
  next.steps.reserve(old.steps.size());
  // Groups that shared their schedules may differ at the new sizes, so their subgraphs are compared again.
  std::multimap<int, const Group*> retargeted;
  for (const std::vector<Group>& step : old.steps) {
    std::vector<Group>& groups = next.steps.emplace_back();
    groups.reserve(step.size());
    for (const Group& earlier : step) {
      Group& group = groups.emplace_back(earlier.members);
      if (earlier.schedules < 0) continue;
      group.subgraph = extractor.extract(group.members);
      for (auto [peer, end] = retargeted.equal_range(earlier.schedules); peer != end; ++peer) {
        if (peer->second->subgraph.graph == group.subgraph.graph) group.schedules = peer->second->schedules;
      }
      if (group.schedules >= 0) continue;
      const Schedules& before = old.schedules[earlier.schedules];
      std::optional<Schedules> schedules = retarget(before, group.subgraph.graph, device);
      if (!schedules || (step.size() > 1 && needs_more_parameters(*schedules, before))) return std::nullopt;
      group.schedules = length(next.schedules);
      next.schedules.push_back(std::move(*schedules));
      retargeted.emplace(earlier.schedules, &group);
    }
    if (groups.size() > 1 && shared_bytes_of(groups, next) > kMaxSharedBytes) return std::nullopt;
  }
  return next;
}

}  // namespace

Decisions PlanCache::decide(const SubgraphExtractor& extractor, const Device& device,
                            const PlanOptions& options) {
  const bool is_forced =
      options.order == Order::Fixed || !options.tile_filter.empty() || options.skip_schedules > 0;
  if (is_forced) return fusewright::decide(extractor, device, options);
  const std::scoped_lock lock(mutex_);
  for (const CachedPlan& cached : plans_) {
    const bool applies =
        cached.device.name == device.name && cached.device.multiprocessors == device.multiprocessors &&
        cached.device.max_cluster == device.max_cluster && cached.schedules_kept == options.schedules_kept &&
        is_alike(cached.graph, extractor.graph()) &&
        cached.is_cut_point == extractor.cut_points().is_cut_point;
    if (!applies) continue;
    if (std::optional<Decisions> decisions = retarget_decisions(cached.decisions, extractor, device))
      return std::move(*decisions);
  }
  Decisions decisions = fusewright::decide(extractor, device, options);
  if (plans_.size() < kMaxCachedPlans) {
    plans_.push_back(
        {extractor.graph(), extractor.cut_points().is_cut_point, device, options.schedules_kept, decisions});
    for (std::vector<Group>& step : plans_.back().decisions.steps) {
      for (Group& group : step) group.subgraph = {};
    }
  }
  return decisions;
}

}  // namespace fusewright
