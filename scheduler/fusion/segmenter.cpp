#include "scheduler/fusion/segmenter.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <map>
#include <queue>
#include <utility>

#include "ir/sorts.h"
#include "ir/support/error.h"
#include "scheduler/cost/model.h"
#include "scheduler/fusion/group_graph.h"
#include "scheduler/fusion/index_growth.h"

namespace fusewright {
namespace {

// These keep planning near-linear, and a kernel's parameters and compile time small.
constexpr int kMaxKernelNodes = 640;
constexpr int kMaxKernelTensors = 160;
constexpr int kMaxKernelInstructions = 1500;
constexpr int kMaxKernelReductions = 12;
// The estimates omit the host's cost of a launch, so a near tie goes to the merge.
constexpr double kMergeBias = 1.02;
constexpr int kSiblingsTried = 3;
// Merging siblings further apart than this would lengthen the lifetimes of their other tensors.
constexpr int kMaxSiblingDistance = 96;
// Siblings are candidates only if their loops are at most this many times larger than the shared tensor.
constexpr int64_t kMaxSiblingRatio = 16;

struct Candidate {
  double saving = 0;  // in bytes
  GroupId first = 0;
  GroupId second = 0;
  size_t members = 0;  // of both groups when it was queued; detects stale entries

  // The larger saving leaves the queue first; among equals, the earlier pair.
  bool operator<(const Candidate& other) const {
    return std::tuple(saving, other.first, other.second) < std::tuple(other.saving, first, second);
  }
};

class Segmenter {
 public:
  Segmenter(GroupGraph& groups, const SubgraphExtractor& extractor, ScheduleCache& schedules)
      : graph_(extractor.graph()),
        cut_points_(extractor.cut_points()),
        extractor_(extractor),
        groups_(groups),
        schedules_(schedules) {}

  std::vector<RefusedMerge> run() && {
    for (const GroupId group : groups_.in_order()) list_candidates(group);
    while (!queue_.empty()) {
      const Candidate candidate = queue_.top();
      queue_.pop();
      try_merge(candidate);
    }
    std::vector<RefusedMerge> refusals;
    for (const auto& [pair, attempt] : attempts_) {
      const auto [first, second] = pair;
      if (groups_.group_of(first) == first && groups_.group_of(second) == second)
        refusals.push_back({first, second, attempt.second});
    }
    return refusals;
  }

 private:
  bool is_kernel(GroupId group) const { return group >= 0 && needs_kernel(graph_, group); }

  int64_t loop_size(GroupId group) const {
    int64_t size = 0;
    for (const NodeId id : groups_.members(group)) {
      const Node& node = graph_[id];
      const bool loops_over_operand = node.is<Reduce>() || node.is<Sort>() || node.is<Scatter>();
      if (node.is<Segments>()) size = std::max(size, graph_[node.operands[0]].elements());
      size = std::max(size, graph_[loops_over_operand ? node.operands.back() : id].elements());
    }
    return size;
  }

  // For each neighbour, the bytes that need not move if the two merge.
  std::map<GroupId, double> savings_by_neighbour(GroupId group) const {
    std::map<GroupId, double> bytes;
    std::set<NodeId> sources;
    for (const NodeId member : groups_.members(group)) {
      sources.insert(cut_points_.sources[member].begin(), cut_points_.sources[member].end());
      std::set<GroupId> consumers;
      for (const NodeId reader : cut_points_.readers[member]) consumers.insert(groups_.group_of(reader));
      for (const GroupId consumer : consumers)
        bytes[consumer] += 2.0 * static_cast<double>(graph_[member].bytes());
    }
    const int64_t own_size = loop_size(group);
    for (const NodeId source : sources) {
      if (groups_.group_of(source) == group) continue;
      const auto size = static_cast<double>(graph_[source].bytes());
      bytes[groups_.group_of(source)] += 2 * size;
      for (const GroupId sibling : nearest_readers(source, group)) {
        if (graph_[source].elements() * kMaxSiblingRatio >= std::min(own_size, loop_size(sibling)))
          bytes[sibling] += size;
      }
    }
    return bytes;
  }

  std::vector<GroupId> nearest_readers(NodeId source, GroupId group) const {
    const std::vector<NodeId>& readers = cut_points_.readers[source];
    const auto distance = [&](GroupId other) {
      return std::abs(groups_.position(other) - groups_.position(group));
    };
    const auto own = std::ranges::lower_bound(readers, group) - readers.begin();
    std::vector<GroupId> nearest;
    for (auto k = std::max<ptrdiff_t>(own - kMaxSiblingDistance, 0);
         k < std::min<ptrdiff_t>(own + kMaxSiblingDistance, std::ssize(readers)); ++k) {
      const GroupId other = groups_.group_of(readers[k]);
      if (other == group || !is_kernel(other) || distance(other) > kMaxSiblingDistance) continue;
      if (std::ranges::count(nearest, other) == 0) nearest.push_back(other);
    }
    std::ranges::stable_sort(nearest, {}, distance);
    nearest.resize(std::min(length(nearest), 2 * kSiblingsTried));
    return nearest;
  }

  size_t member_count(GroupId first, GroupId second) const {
    return groups_.members(first).size() + groups_.members(second).size();
  }

  void list_candidates(GroupId group) {
    if (!is_kernel(group)) return;
    for (const auto& [other, bytes] : savings_by_neighbour(group)) {
      if (other == group || !is_kernel(other)) continue;
      const bool is_earlier = groups_.position(group) < groups_.position(other);
      const auto [first, second] = is_earlier ? std::pair(group, other) : std::pair(other, group);
      // Prefer to fuse a reduction's epilogue with the reduction, not with the kernel that broadcasts it.
      const double bonus = loop_size(second) < loop_size(first) ? launch_bytes(schedules_.device()) : 0;
      queue_.push({bytes + bonus, first, second, member_count(first, second)});
    }
  }

  double microseconds(GroupId group) {
    const auto [entry, is_new] = times_.try_emplace(group);
    if (is_new) {
      const Schedules& schedules = schedules_[extractor_.extract(groups_.members(group)).graph];
      // A group that is too large for any grid may still fuse with a reduction that reads it.
      entry->second = schedules.ranked.empty() ? INFINITY : schedules.ranked[0].microseconds;
    }
    return entry->second;
  }

  // A scatter writes at unknown positions, so it fuses with neither its base's producer nor its readers.
  bool meets_at_scatter(GroupId first, GroupId second) const {
    for (const NodeId id : groups_.members(second)) {
      if (graph_[id].is<Scatter>() && groups_.group_of(graph_[id].operands[0]) == first) return true;
      for (const NodeId source : cut_points_.sources[id]) {
        if (graph_[source].is<Scatter>() && groups_.group_of(source) == first) return true;
      }
    }
    return false;
  }

  bool meets_at_boundary(GroupId first, GroupId second) const {
    for (const NodeId id : groups_.members(second)) {
      for (const NodeId source : cut_points_.sources[id]) {
        const auto* store = std::get_if<Store>(&graph_[source].operation);
        if (store != nullptr && store->ends_kernel && groups_.group_of(source) == first) return true;
      }
    }
    return false;
  }

  // Whether a running top-k's kernel would read from memory as many values as it has keys.
  bool feeds_running_top_k(GroupId first, GroupId second) const {
    int64_t keys = INT64_MAX;
    int64_t passed = 0;
    for (const NodeId id : groups_.members(second)) {
      if (is_running_top_k(graph_[id])) keys = std::min(keys, graph_[graph_[id].operands[0]].elements());
      for (const NodeId source : cut_points_.sources[id]) {
        if (groups_.group_of(source) == first) passed = std::max(passed, graph_[source].elements());
      }
    }
    return passed >= keys;
  }

  // Merges the two and returns an empty string, or returns why they stay apart.
  std::string merge(GroupId first, GroupId second) {
    if (meets_at_scatter(first, second))
      return "a scatter needs all of its tensor in memory before and after it";
    if (meets_at_boundary(first, second)) return "segment_set asks for a boundary";
    if (groups_.has_group_between(first, second)) return "another step must run between them";
    std::vector<NodeId> members;
    std::ranges::merge(groups_.members(first), groups_.members(second), std::back_inserter(members));
    const Subgraph subgraph = extractor_.extract(members);
    if (is_too_large(subgraph)) return "one kernel would be too large";
    const Schedules& schedules = schedules_[subgraph.graph];
    if (schedules.ranked.empty()) return schedules.refusal;
    const double together = schedules.ranked[0].microseconds;
    const double apart = microseconds(first) + microseconds(second);
    // A running top-k is chosen for its memory, so its producer joins it even if that is slower.
    if (together >= apart * kMergeBias && !feeds_running_top_k(first, second)) {
      return text(schedules.refusal, schedules.refusal.empty() ? "" : "; ", "one kernel would take about ",
                  fixed_digits(together, 1), " us, and two take ", fixed_digits(apart, 1));
    }
    groups_.merge(first, second);
    times_[first] = together;
    return "";
  }

  void try_merge(const Candidate& candidate) {
    auto [saving, first, second, members] = candidate;
    if (groups_.group_of(first) != first || groups_.group_of(second) != second) return;
    if (member_count(first, second) != members) return;
    if (groups_.position(first) > groups_.position(second)) std::swap(first, second);
    auto& [tried_with, reason] = attempts_[std::minmax(first, second)];
    if (std::exchange(tried_with, members) == members) return;
    reason = merge(first, second);
    if (reason.empty()) list_candidates(first);
  }

  const Graph& graph_;
  const CutPoints& cut_points_;
  const SubgraphExtractor& extractor_;
  GroupGraph& groups_;
  ScheduleCache& schedules_;
  std::priority_queue<Candidate> queue_;
  std::unordered_map<GroupId, double> times_;
  // For each pair that was tried: its member count at the time, and why it stayed apart.
  std::map<std::pair<GroupId, GroupId>, std::pair<size_t, std::string>> attempts_;
};

}  // namespace

bool is_too_large(const Subgraph& subgraph) {
  int instructions = 0;
  for (const Node& node : subgraph.graph.nodes)
    instructions += node.is<Map>() ? info(node.as<Map>().op).instructions : 0;
  const auto reductions = std::ranges::count_if(
      subgraph.graph.nodes, [](const Node& n) { return n.is<Reduce>() || n.is<Scan>() || n.is<Sort>(); });
  return reductions > kMaxKernelReductions || subgraph.graph.size() > kMaxKernelNodes ||
         length(subgraph.tensors) > kMaxKernelTensors || instructions > kMaxKernelInstructions ||
         !find_overgrown_views(subgraph.graph).empty();
}

bool needs_kernel(const Graph& graph, GroupId group) {
  return !graph[group].is<Opaque>() && graph[group].elements() > 0;
}

std::vector<RefusedMerge> merge_groups(GroupGraph& groups, const SubgraphExtractor& extractor,
                                       ScheduleCache& schedules) {
  return Segmenter(groups, extractor, schedules).run();
}

}  // namespace fusewright
