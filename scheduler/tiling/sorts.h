// How a tile runs a Sort instruction: by which of the device helpers, with which buffers, and at what cost.
#pragma once

#include <optional>
#include <vector>

#include "scheduler/domain/domain.h"
#include "scheduler/tile.h"

namespace fusewright {

// Each is the device helper of that name.
enum class SortRoutine : uint8_t { SortRow, MergeRow, MergeSortRow, SelectRow, FindKeyOfRank };

// What a thread does for each of its rows.
struct SortWork {
  double arithmetic = 0;       // integer instructions
  double code = 0;             // the same, with a loop counted once
  double stages = 0;           // in which threads exchange keys
  double transactions = 0;     // of shuffles and shared memory, for the warp
  double dependent_steps = 0;  // that each take about as long as a shuffle
  int block_barriers = 0;
  int cluster_barriers = 0;
};

struct SortPlan {
  SortRoutine routine = SortRoutine::SortRow;
  int dim = 0;
  int stride = 1;  // between the indices of adjacent threads of a row
  int keys = 1;    // of one row in one thread, with padding
  int run = 1;     // a network finds this many least keys; a merge sort starts from runs of this many threads
  int rows = 1;    // of one thread
  int buffer = 0;  // keys in shared memory
  int scratch = 0;  // words of shared memory
  // Beside one for each word of the keys: padding, and another thread's keys. A selection needs fewer, since
  // its keys stay in place, and their low words are mostly positions, which are computed again.
  int registers = 0;
  SortWork work;
};

const Sort& sort_of(const Domain& domain, const Instruction& sort);
// Nothing if the tile cannot run the sort: a block or a cluster must hold each row, with few enough keys in
// each thread.
std::optional<SortPlan> plan_sort(const Domain& domain, const Instruction& sort, const Tile& tile);

// Whether the tile can run it: each row must be in one thread, with few enough insertions in its code.
bool suits_running_top_k(const Instruction& top_k, const Tile& tile);

// What follows a top-k runs only for the thread's first few vectors, since the compiler sees that the others
// are out of range. This gives, by instruction, about how many times fewer elements that leaves.
std::vector<int> savings_after_sorts(const Domain& domain, const Tile& tile);

}  // namespace fusewright
