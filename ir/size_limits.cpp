// Checks the nodes that kernels loop over against kMaxLoopElements.
#include "ir/size_limits.h"

#include "ir/graph.h"
#include "ir/support/error.h"

namespace fusewright {

void check_loop_sizes(const Graph& graph) {
  for (const Node& node : graph.nodes) {
    if (!node.is<Store>() && !node.is<Reduce>() && !node.is<Scan>() && !node.is<Scatter>()) continue;
    const Node& looped = graph[node.operands.back()];
    if (looped.elements() <= kMaxLoopElements) continue;
    fail(ErrorKind::Value, "a kernel may write or reduce at most 2^40 elements, but would do so for shape ",
         shape_text(looped.shape));
  }
}

}  // namespace fusewright
