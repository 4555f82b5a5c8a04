// Lets a graph reuse the groups and tiles of an earlier one that differs only by similar sizes. That skips
// the search, which is most of the planning time, and equal tiles need no new kernels.
#pragma once

#include <mutex>
#include <vector>

#include "scheduler/decisions.h"

namespace fusewright {

// Thread-safe. The oldest match wins, and a full cache takes no more, so a graph always gets the same plan.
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
  std::vector<CachedPlan> plans_;
};

}  // namespace fusewright
