// Moves a selection of rows ahead of the reductions that produce those rows, as in `softmax(x)[ids]` or
// `norm(x)[:, -1]`. A kernel can use a reduction only in the rows that it reduces itself, so the original
// order takes two kernels, and may also compute rows that nothing reads.
#pragma once

#include "ir/graph.h"

namespace fusewright {

Graph select_rows_first(Graph graph);

}  // namespace fusewright
