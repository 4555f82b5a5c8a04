// Ranks the schedules of one subgraph: single kernels, and split reductions of two kernels.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "scheduler/plan.h"

namespace fusewright {

class TileCache;

struct Schedules {
  // Cheapest first. A location's buffer is the workspace, or a tensor of the graph as a Domain numbers them.
  std::vector<Schedule> ranked;
  std::vector<std::vector<NodeId>> split_nodes;  // by rank: the reductions that a merge kernel finishes
  std::string refusal;  // why there is no schedule, or why a split reduction was refused
};

// The same tiles for a graph that differs only in its sizes. Nothing if the cheapest tile does not fit them.
std::optional<Schedules> retarget(const Schedules& schedules, const Graph& graph, const Device& device);

// Ranks each distinct subgraph once, however many layers of a model have it.
class ScheduleCache {
 public:
  // With `shares_launch`, it ranks only tiles that can join a horizontal fusion.
  ScheduleCache(const Device& device, PlanOptions options, bool shares_launch = false);
  ~ScheduleCache();

  const Device& device() const { return device_; }
  // `graph` must meet the requirements of build_domain().
  const Schedules& operator[](const Graph& graph);

 private:
  struct Hash {
    size_t operator()(const Graph& graph) const { return graph.hash(); }
  };

  const Device& device_;
  PlanOptions options_;
  bool shares_launch_;
  std::unique_ptr<TileCache> tiles_;
  std::unordered_map<Graph, Schedules, Hash> known_;
};

}  // namespace fusewright
