#include "scheduler/precedents.h"

#include <algorithm>
#include <map>

#include "scheduler/bundles.h"

namespace fusewright {
namespace {

constexpr size_t kMaxPrecedents = 64;

bool is_near(int64_t first, int64_t second) {
  return 2 * std::max(first, second) <= 3 * std::min(first, second);
}

// All that the order of the steps rests on is equal. What a kernel rests on, refit() checks.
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

bool needs_larger_table(const Schedules& next, const Schedules& old) {
  const auto words = [](const Launch& launch) { return table_words(launch.bodies[0]); };
  return !std::ranges::equal(next.ranked[0].launches, old.ranked[0].launches, std::less_equal{}, words,
                             words);
}

std::optional<Decisions> follow(const Decisions& old, const PieceCutter& cutter, const Device& device) {
  Decisions next{.refusals = old.refusals};
  next.steps.reserve(old.steps.size());
  // Groups that were equal need not be so at other sizes.
  std::multimap<int, const Group*> refitted;
  for (const std::vector<Group>& step : old.steps) {
    std::vector<Group>& groups = next.steps.emplace_back();
    groups.reserve(step.size());
    for (const Group& earlier : step) {
      Group& group = groups.emplace_back(earlier.members);
      if (earlier.schedules < 0) continue;
      group.piece = cutter.cut(group.members);
      for (auto [peer, end] = refitted.equal_range(earlier.schedules); peer != end; ++peer) {
        if (peer->second->piece.graph == group.piece.graph) group.schedules = peer->second->schedules;
      }
      if (group.schedules >= 0) continue;
      const Schedules& before = old.schedules[earlier.schedules];
      std::optional<Schedules> schedules = refit(before, group.piece.graph, device);
      if (!schedules || (step.size() > 1 && needs_larger_table(*schedules, before))) return std::nullopt;
      group.schedules = length(next.schedules);
      next.schedules.push_back(std::move(*schedules));
      refitted.emplace(earlier.schedules, &group);
    }
  }
  return next;
}

}  // namespace

Decisions Precedents::decide(const PieceCutter& cutter, const Device& device, const PlanOptions& options) {
  const bool is_forced =
      options.order == Order::Fixed || !options.tile_filter.empty() || options.skip_schedules > 0;
  if (is_forced) return fusewright::decide(cutter, device, options);
  const std::scoped_lock lock(mutex_);
  for (const Precedent& precedent : precedents_) {
    const bool applies =
        precedent.device.name == device.name && precedent.device.multiprocessors == device.multiprocessors &&
        precedent.device.max_cluster == device.max_cluster &&
        precedent.schedules_kept == options.schedules_kept && is_alike(precedent.graph, cutter.graph()) &&
        precedent.is_anchor == cutter.anchors().is_anchor;
    if (!applies) continue;
    if (std::optional<Decisions> decisions = follow(precedent.decisions, cutter, device))
      return std::move(*decisions);
  }
  Decisions decisions = fusewright::decide(cutter, device, options);
  if (precedents_.size() < kMaxPrecedents) {
    precedents_.push_back(
        {cutter.graph(), cutter.anchors().is_anchor, device, options.schedules_kept, decisions});
    for (std::vector<Group>& step : precedents_.back().decisions.steps) {
      for (Group& group : step) group.piece = {};
    }
  }
  return decisions;
}

}  // namespace fusewright
