// Chooses the steps in which long_sorts.h finds the least keys of rows, by a rough model of their time.
#pragma once

#include "ir/dtype.h"
#include "scheduler/device.h"

namespace fusewright {

// To find the least `count` keys of each row.
struct SortTask {
  DType key_type = DType::Int32;
  int64_t rows = 1;
  int64_t size = 1;
  int64_t count = 1;
  bool is_ordered = true;  // if not, they may come in any order
};

// The first step of a task.
struct SortStep {
  enum class Method : uint8_t {
    Sort,    // a block or a cluster sorts each row
    Select,  // it finds the least keys by radix selection; a sort of those may follow
    Groups,  // the best groups of `length` keys are found first
    Chunks,  // the least keys of each chunk of `length` are found first
    Merges,  // chunks of `length` are sorted, and then merged through global memory
  };
  Method method = Method::Sort;
  int64_t length = 0;
  double microseconds = 0;  // with the steps that follow
};

// Whether the best groups may be found first, and from what.
enum class Grouping : uint8_t {
  None,
  Elements,
  PairwiseSums,  // such as distances, which any other step would store
};

SortStep cheapest_step(const SortTask& task, const Device& device, Grouping grouping = Grouping::None);

// Whether a running top-k should replace the `other` step, which would store far more than the task's results
// and the `source_bytes` from which its keys are computed.
bool needs_running_top_k(const SortTask& task, const SortStep& other, int64_t source_bytes,
                         const Device& device);
// The chunks of each row that give a running top-k enough threads.
int64_t running_chunks(const SortTask& task, const Device& device);

// The keys that one block takes of a merge through global memory, or of a counting sort.
int64_t piece_length(DType key_type, const Device& device);
// Whether a counting sort is quicker than the `other` step.
bool counting_pays(const SortTask& task, const SortStep& other, const Device& device);
// Whether a block or a cluster can run a radix selection on a row of this length.
bool can_select(int64_t size, const Device& device);

}  // namespace fusewright
