// The ways to run one group of nodes, cheapest first.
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
  // A location's buffer is a tensor of the graph, as a Domain numbers them, or the workspace.
  std::vector<Schedule> ranked;
  std::vector<std::vector<NodeId>> shared_out;  // by rank: the reductions that a second launch finishes
  std::string refusal;                          // why there are none, or why the cheapest is so dear
};

// The same tiles for a graph that differs only in its sizes, unless they do not suit those.
std::optional<Schedules> retarget(const Schedules& schedules, const Graph& graph, const Device& device);

// Ranks each structure once, however many layers of a model have it.
class ScheduleCache {
 public:
  // With `shares_launch`, only tiles that can share a launch with others.
  ScheduleCache(const Device& device, PlanOptions options, bool shares_launch = false);
  ~ScheduleCache();

  const Device& device() const { return device_; }
  // `graph` is as build_domain takes it.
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
