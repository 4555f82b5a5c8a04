// Shadow memory. Finds races, from who last read and wrote each address and which barriers have passed since.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "runtime/simulator/kernel/hooks.h"

namespace fusewright::simulator {

// Threads that can meet at a barrier: a block or a cluster. Threads are numbered across the grid.
struct Scope {
  uint32_t first_thread = 0;
  uint32_t threads = 0;
  uint32_t last_barrier = 0;  // the time of the latest one that ordered memory

  bool holds(uint32_t thread) const { return thread - first_thread < threads; }
};

// Time starts at 1 in each cluster, and advances with each barrier in it.
struct Access {
  uint32_t thread = 0;
  uint32_t time : 29 = 0;  // 0: there was none
  Use use : 3 = Use::Load;
};

// The history of a range of bytes.
class Shadow {
 public:
  explicit Shadow(size_t bytes) : bytes_(bytes) {}

  // Records an access of a power of two of bytes, at a multiple of it, by a thread of that block and
  // cluster. Returns an earlier access that races with it, or null.
  const Access* record(size_t offset, size_t bytes, Access access, const Scope& block, const Scope& cluster);
  bool was_written(size_t offset, size_t bytes);
  void forget();

 private:
  // Two accesses stand for all of a kind: the last, and the one that the widest barrier would have to order.
  struct History {
    Access last;
    Access farthest;
  };
  // Empty until the first access; then each cell is as wide as the narrowest access so far.
  struct Histories {
    std::vector<History> cells;
    int shift = 0;

    std::span<History> covering(size_t offset, size_t bytes);
    void refine(size_t total_bytes, size_t cell_bytes);
  };

  size_t bytes_;
  Histories reads_;
  Histories writes_;
};

}  // namespace fusewright::simulator
