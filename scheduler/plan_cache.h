// Lets a graph take over the cuts and tiles of one that differs only in sizes nearby. Searching for them
// is most of the cost of planning, and equal tiles need no new kernels.
#pragma once

#include <mutex>
#include <vector>

#include "scheduler/decisions.h"

namespace fusewright {

// Thread-safe. Nothing is forgotten and the oldest that fits is taken, so a graph always gets one plan.
class PlanCache {
 public:
  Decisions decide(const SubgraphExtractor& extractor, const Device& device, const PlanOptions& options);

 private:
  struct CachedPlan {
    Graph graph;
    std::vector<bool> is_cut_point;
    Device device;
    int schedules_kept = 0;
    Decisions decisions;
  };

  std::mutex mutex_;
  std::vector<CachedPlan> plan_cache_;
};

}  // namespace fusewright
