// Rewrites concatenations that only rearrange their sources. A kernel computes every operand of a Concat for
// every element and then selects, so these forms do less work and need no guarded loads.
//
// - A roll joins the two parts of one tensor. It becomes one view.
// - A *butterfly* computes two halves from pairs of elements, as rotary embeddings, complex products and
//   Hadamard transforms do: cat(f(a, b), g(a, b)), where a and b are views of one tensor. It becomes a
//   function of each element's *own* source (a in the first half, b in the second) and of its *partner*.
#pragma once

#include "ir/graph.h"

namespace fusewright {

Graph simplify_concatenations(Graph graph);

}  // namespace fusewright
