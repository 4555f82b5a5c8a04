// How much rounding each output of a graph has been through, from which tolerances follow.
#pragma once

#include "ir/graph.h"

namespace fusewright {

struct Rounding {
  DType coarsest = DType::Float64;  // of the floating types that were rounded to and then computed on
  int64_t longest_reduction = 1;
  int64_t longest_product = 0;  // every step of a product adds its whole error, in any order
  bool operator==(const Rounding&) const = default;
};

std::vector<Rounding> result_rounding(const Graph& graph);

}  // namespace fusewright
