// Rewrites concatenations that only rearrange their sources. A kernel computes every operand of a Concat for
// every element and then selects, so these forms do less work and need no guarded loads.
//
// - A roll joins the two parts of one tensor. It becomes one view.
// - A *butterfly* computes two halves from pairs of elements, as rotary embeddings, complex products and
//   Hadamard transforms do. It becomes a function of each element's *own* source and of its *partner*.
#pragma once

#include "ir/graph.h"

namespace fusewright {

Graph simplify_concatenations(Graph graph);

}  // namespace fusewright
