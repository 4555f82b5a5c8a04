// The dependency graph of groups of cut points. It keeps a topological order while groups merge.
#pragma once

#include <set>
#include <vector>

#include "scheduler/fusion/cut_points.h"

namespace fusewright {

// A group has the id of one of its cut points. Inputs belong to no group.
using GroupId = NodeId;

class GroupGraph {
 public:
  // Starts with one group per cut point, which includes its Result nodes and its backing Store.
  GroupGraph(const Graph& graph, const CutPoints& cut_points);

  GroupId group_of(NodeId cut_point) const { return group_of_[cut_point]; }
  const std::vector<NodeId>& members(GroupId group) const { return groups_[group].members; }
  // In the topological order; -1 if the group lies on a cycle, or after one.
  int position(GroupId group) const { return groups_[group].position; }
  std::vector<GroupId> in_order() const;

  // Whether a path from `first` to `second` passes through another group, so that a merge would make a cycle.
  bool has_group_between(GroupId first, GroupId second) const;
  bool is_source(GroupId group) const { return groups_[group].predecessors.empty(); }
  bool is_sink(GroupId group) const { return groups_[group].successors.empty(); }
  bool feeds(GroupId first, GroupId second) const { return groups_[first].successors.contains(second); }
  const std::set<GroupId>& successors(GroupId group) const { return groups_[group].successors; }
  // Merges `second` into `first`, which must be the earlier.
  void merge(GroupId first, GroupId second);

 private:
  struct Group {
    std::vector<NodeId> members;  // sorted
    std::set<GroupId> predecessors;
    std::set<GroupId> successors;
    int position = -1;
  };

  void add_edge(NodeId earlier, NodeId later);
  void order_overwrites(const Graph& graph, const CutPoints& cut_points);
  void number_positions();
  // The groups reachable from `start` by `edges` whose positions lie between `start` and `end`, in order.
  std::vector<GroupId> reached(GroupId start, GroupId end, std::set<GroupId> Group::* edges) const;

  std::vector<GroupId> group_of_;
  std::vector<Group> groups_;
};

// The position of an input whose updates in place put a cycle in the group graph, if there is one.
std::optional<int> find_unorderable_update(const Graph& graph, const CutPoints& cut_points);

}  // namespace fusewright
