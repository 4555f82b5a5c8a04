// The sorting network that a tile gives a Sort instruction. codegen/device/sorts.cuh runs it.
#pragma once

#include <vector>

#include "scheduler/domain/domain.h"
#include "scheduler/tile.h"

namespace fusewright {

struct SortNetwork {
  int dim = 0;
  int stride = 1;  // between the indices of adjacent threads of a row
  int keys = 1;    // of one row in one thread, rounded up to a power of two
  int run = 1;     // how many of the least keys it finds: a power of two
  int rows = 1;    // of one thread
  bool is_merge = false;
  int buffer = 0;  // elements of shared memory

  // For each row of a thread.
  int comparisons = 0;  // of two of its own keys
  int shuffled = 0;     // keys compared with another lane's
  int shared = 0;       // keys that pass through shared memory
  int lane_stages = 0;
  int barriers = 0;
};

// Whether one block holds each sorted row, with few enough keys in each thread.
bool holds_sorted_rows(const Domain& domain, const Tile& tile);
// The tile must do so.
SortNetwork plan_sort(const Domain& domain, const Instruction& sort, const Tile& tile);

// What follows a top-k runs only for the thread's first few vectors, since the compiler sees that the others
// are out of range. This gives, by instruction, about how many times fewer elements that leaves.
std::vector<int> savings_after_sorts(const Domain& domain, const Tile& tile);

}  // namespace fusewright
