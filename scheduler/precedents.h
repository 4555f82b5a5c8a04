// Lets a graph take over the cuts and tiles of one that differs only in sizes nearby. Searching for them
// is most of the cost of planning, and equal tiles need no new kernels.
#pragma once

#include <mutex>
#include <vector>

#include "scheduler/decisions.h"

namespace fusewright {

// Thread-safe. Nothing is forgotten and the oldest that fits is taken, so a graph always gets one plan.
class Precedents {
 public:
  Decisions decide(const PieceCutter& cutter, const Device& device, const PlanOptions& options);

 private:
  struct Precedent {
    Graph graph;
    std::vector<bool> is_anchor;
    Device device;
    int schedules_kept = 0;
    Decisions decisions;
  };

  std::mutex mutex_;
  std::vector<Precedent> precedents_;
};

// Like the other make_plan, which a null `precedents` gives.
Plan make_plan(Graph graph, const Device& device, const PlanOptions& options, Precedents* precedents);

}  // namespace fusewright
