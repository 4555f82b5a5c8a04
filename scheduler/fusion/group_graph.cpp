#include "scheduler/fusion/group_graph.h"

#include <algorithm>
#include <iterator>
#include <queue>
#include <unordered_set>
#include <utility>

#include "ir/support/error.h"

namespace fusewright {

GroupGraph::GroupGraph(const Graph& graph, const CutPoints& cut_points)
    : group_of_(graph.size(), -1), groups_(graph.size()) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (!cut_points.is_cut_point[id] || node.is<Input>()) continue;
    const bool is_attached =
        node.is<Result>() || (node.is<Store>() && cut_points.backing[node.operands[0]] == id);
    group_of_[id] = is_attached ? group_of_[node.operands[0]] : id;
    groups_[group_of_[id]].members.push_back(id);
  }
  NodeId last_call = -1;  // library calls keep their program order
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (const NodeId source : cut_points.sources[id]) add_edge(source, id);
    if (!graph[id].is<Opaque>()) continue;
    if (last_call >= 0) add_edge(last_call, id);
    last_call = id;
  }
  order_overwrites(graph, cut_points);
  number_positions();
}

std::optional<int> find_unorderable_update(const Graph& graph, const CutPoints& cut_points) {
  std::optional<GroupGraph> groups;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!is_update(graph, id)) continue;
    if (!groups) groups.emplace(graph, cut_points);
    if (groups->position(id) < 0) return overwritten_input(graph, id);
  }
  return std::nullopt;
}

void GroupGraph::add_edge(NodeId earlier, NodeId later) {
  const GroupId first = group_of_[earlier];
  const GroupId second = group_of_[later];
  if (first < 0 || first == second) return;
  groups_[first].successors.insert(second);
  groups_[second].predecessors.insert(first);
}

// Every reader of an input's memory runs before the store or the scatter that overwrites it.
void GroupGraph::order_overwrites(const Graph& graph, const CutPoints& cut_points) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (is_update(graph, id)) {
      for (const NodeId reader : cut_points.readers[graph[id].operands[0]]) add_edge(reader, id);
    }
    if (!graph[id].is<Store>() || !overwritten_input(graph, id)) continue;
    const NodeId target = graph.inputs[graph[id].as<Store>().into.value_or(0)];
    const int overlap_class = graph[target].as<Input>().overlap_class;
    for (const NodeId input : overlap_class < 0 ? std::vector{target} : graph.inputs) {
      if (graph[input].as<Input>().overlap_class != overlap_class) continue;
      for (const NodeId reader : cut_points.readers[input]) add_edge(reader, id);
      // Stores to memory that overlaps keep the order in which they were written.
      for (NodeId other = 0; overlap_class >= 0 && other < id; ++other) {
        const bool is_rival =
            graph[other].is<Store>() && graph[other].as<Store>().into == graph[input].as<Input>().position;
        if (is_rival) add_edge(other, id);
      }
    }
  }
}

// A topological sort that stays as close to program order as the edges allow.
void GroupGraph::number_positions() {
  std::priority_queue<GroupId, std::vector<GroupId>, std::greater<>> ready;
  std::vector<size_t> waiting(groups_.size());
  for (GroupId id = 0; id < length(groups_); ++id) {
    if (groups_[id].members.empty()) continue;
    waiting[id] = groups_[id].predecessors.size();
    if (waiting[id] == 0) ready.push(id);
  }
  for (int position = 0; !ready.empty(); ++position) {
    Group& group = groups_[ready.top()];
    ready.pop();
    group.position = position;
    for (const GroupId next : group.successors) {
      if (--waiting[next] == 0) ready.push(next);
    }
  }
}

std::vector<GroupId> GroupGraph::in_order() const {
  std::vector<GroupId> order;
  for (GroupId id = 0; id < length(groups_); ++id) {
    if (!groups_[id].members.empty()) order.push_back(id);
  }
  std::ranges::sort(order, {}, [&](GroupId id) { return position(id); });
  ensure(order.empty() || position(order[0]) >= 0, "the steps of a plan wait for one another");
  return order;
}

std::vector<GroupId> GroupGraph::reached(GroupId start, GroupId end, std::set<GroupId> Group::* edges) const {
  const int low = std::min(position(start), position(end));
  const int high = std::max(position(start), position(end));
  std::vector<GroupId> found = {start};
  std::unordered_set<GroupId> seen;
  for (size_t next = 0; next < found.size(); ++next) {
    for (const GroupId id : groups_[found[next]].*edges) {
      if (low < position(id) && position(id) < high && seen.insert(id).second) found.push_back(id);
    }
  }
  found.erase(found.begin());
  std::ranges::sort(found, {}, [&](GroupId id) { return position(id); });
  return found;
}

bool GroupGraph::has_group_between(GroupId first, GroupId second) const {
  return std::ranges::any_of(reached(first, second, &Group::successors),
                             [&](GroupId id) { return groups_[id].successors.contains(second); });
}

void GroupGraph::merge(GroupId first, GroupId second) {
  // Among the groups between the two, ancestors of `second` move ahead of the pair and descendants of `first`
  // behind it. They permute their own positions, so no other group moves.
  const std::vector<GroupId> ahead = reached(second, first, &Group::predecessors);
  const std::vector<GroupId> behind = reached(first, second, &Group::successors);
  std::vector<GroupId> moved = ahead;
  moved.insert(moved.end(), {first, second});
  moved.insert(moved.end(), behind.begin(), behind.end());
  std::vector<int> positions;
  positions.reserve(moved.size());
  for (const GroupId id : moved) positions.push_back(position(id));
  std::ranges::sort(positions);
  for (size_t k = 0; k < moved.size(); ++k) groups_[moved[k]].position = positions[k];

  const Group taken = std::exchange(groups_[second], {});
  for (const NodeId member : taken.members) group_of_[member] = first;
  std::vector<NodeId> members;
  std::ranges::merge(groups_[first].members, taken.members, std::back_inserter(members));
  groups_[first].members = std::move(members);
  for (const GroupId id : taken.predecessors) {
    groups_[id].successors.erase(second);
    add_edge(id, first);
  }
  for (const GroupId id : taken.successors) {
    groups_[id].predecessors.erase(second);
    add_edge(first, id);
  }
}

}  // namespace fusewright
