// An analysis of the rounding behind each output of a graph. `validate` derives its tolerances from it.
#pragma once

#include "ir/graph.h"

namespace fusewright {

struct Rounding {
  DType coarsest = DType::Float64;  // the least precise float type that an intermediate had
  int64_t longest_reduction = 1;    // in elements
  int64_t longest_product = 0;      // apart, since a product's error grows linearly in any order
  bool operator==(const Rounding&) const = default;
};

// One for each output.
std::vector<Rounding> result_rounding(const Graph& graph);

}  // namespace fusewright
