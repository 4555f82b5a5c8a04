// Groups of anchors, with what must run before what, kept in a valid order while they merge.
#pragma once

#include <set>
#include <vector>

#include "scheduler/fusion/cut_points.h"

namespace fusewright {

// A group has the id of one of its anchors. Inputs belong to none.
using GroupId = NodeId;

class GroupGraph {
 public:
  // Starts from single anchors, each with its results and its home.
  GroupGraph(const Graph& graph, const CutPoints& cut_points);

  GroupId group_of(NodeId cut_point) const { return group_of_[cut_point]; }
  const std::vector<NodeId>& members(GroupId group) const { return groups_[group].members; }
  int position(GroupId group) const { return groups_[group].position; }
  std::vector<GroupId> in_order() const;

  // Whether another group must run after `first` and before `second`.
  bool has_group_between(GroupId first, GroupId second) const;
  bool is_source(GroupId group) const { return groups_[group].before.empty(); }
  bool is_sink(GroupId group) const { return groups_[group].after.empty(); }
  bool feeds(GroupId first, GroupId second) const { return groups_[first].after.contains(second); }
  const std::set<GroupId>& followers(GroupId group) const { return groups_[group].after; }
  // `first` is the earlier, and takes in `second`.
  void merge(GroupId first, GroupId second);

 private:
  struct Group {
    std::vector<NodeId> members;  // sorted
    std::set<GroupId> before;
    std::set<GroupId> after;
    int position = 0;
  };

  void require(NodeId earlier, NodeId later);
  void order_overwrites(const Graph& graph, const CutPoints& cut_points);
  void number_positions();
  // The groups that follow from `start` by `edges`, as far as they lie between it and `end`.
  std::vector<GroupId> reached(GroupId start, GroupId end, std::set<GroupId> Group::* edges) const;

  std::vector<GroupId> group_of_;
  std::vector<Group> groups_;
};

}  // namespace fusewright
