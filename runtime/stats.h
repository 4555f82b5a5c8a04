// The counters behind `fusewright.stats()` and the progress display.
#pragma once

#include <atomic>
#include <cstdint>

namespace fusewright {

struct Stats {
  std::atomic<int64_t> compiled = 0;   // kernels that NVRTC or the simulator's compiler built
  std::atomic<int64_t> disk_hits = 0;  // kernels that the disk cache had
  std::atomic<int64_t> launches = 0;   // of generated kernels, simulated ones too
  // For showing progress: the segments that plans have asked to compile, and those that are done.
  std::atomic<int64_t> segments_wanted = 0;
  std::atomic<int64_t> segments_ready = 0;
};

inline Stats& stats() {
  static Stats counts;
  return counts;
}

}  // namespace fusewright
