// Splits a reduction over the grid, as two kernels. The partial kernel writes each block's partial result to
// the workspace. The merge kernel combines those, and computes whatever depends on them.
#pragma once

#include <vector>

#include "scheduler/domain/domain.h"
#include "scheduler/plan.h"

namespace fusewright {

// The merge kernel's graph, and the arguments of both kernels. A location's buffer is the workspace, or a
// tensor of the whole graph as a Domain numbers them.
struct MergeKernel {
  Graph graph;
  std::vector<Location> partial_tensors;
  std::vector<Location> merge_tensors;
  int64_t workspace_bytes = 0;
};

class SplitReduction {
 public:
  // Splits those of `reductions` that depend on no other of them. Throws Refused if a dependent node is
  // larger than their results, since that needs a kernel of its own.
  SplitReduction(const Graph& whole, const std::vector<NodeId>& reductions);

  Domain partial_domain(Order order) const { return build_domain(partial_graph_, partial_nodes_, order); }
  Domain partial_product_domain() const {
    return build_product_domain(partial_graph_, partial_nodes_, Order::Free);
  }
  // The partial kernel's tile sets the number of partial results.
  MergeKernel merge_kernel(const Domain& partial, const Tile& tile) const;

 private:
  // An output of the partial kernel.
  struct PartialOutput {
    NodeId node = 0;    // of the whole graph
    int position = -1;  // which result of a split reduction, or -1 for an ordinary value
  };

  void classify(const std::vector<NodeId>& reductions);
  void build_partial_graph();

  const Graph& whole_;
  std::vector<bool> is_split_;     // by node of the whole graph, as are the next two
  std::vector<bool> after_split_;  // depends on a split reduction
  std::vector<bool> in_merge_;     // the merge kernel computes or reads it
  Graph partial_graph_;
  std::vector<NodeId> partial_nodes_;  // the split reductions, in `partial_graph_`
  std::vector<PartialOutput> outputs_;
};

}  // namespace fusewright
