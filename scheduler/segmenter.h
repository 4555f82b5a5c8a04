// Decides which anchors share a kernel.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "scheduler/piece.h"
#include "scheduler/schedules.h"

namespace fusewright {

// Ranks each structure once, however many layers of a model have it.
class ScheduleCache {
 public:
  ScheduleCache(const Device& device, PlanOptions options) : device_(device), options_(std::move(options)) {}
  const Schedules& operator[](const Graph& graph);

 private:
  struct Hash {
    size_t operator()(const Graph& graph) const { return graph.hash(); }
  };

  const Device& device_;
  PlanOptions options_;
  std::unordered_map<Graph, Schedules, Hash> known_;
};

struct Segmentation {
  std::vector<std::vector<NodeId>> groups;  // sorted anchors, in the order in which they run
  std::vector<Refusal> refusals;            // by group
};

// Merges producers with consumers, and readers of one tensor, for as long as that saves time.
Segmentation segment(const Graph& graph, const Anchors& anchors, const PieceCutter& cutter,
                     const Device& device);

}  // namespace fusewright
