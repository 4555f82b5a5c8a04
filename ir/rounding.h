// How much rounding each output of a graph has been through, from which tolerances follow.
#pragma once

#include "ir/graph.h"

namespace fusewright {

struct Rounding {
  DType coarsest = DType::Float64;  // of the floating types that were rounded to and then computed on
  int64_t longest_reduction = 1;
  bool operator==(const Rounding&) const = default;
};

std::vector<Rounding> result_rounding(const Graph& graph);

}  // namespace fusewright
