// Cuts a kernel's graph in two at the reductions that blocks share: the first kernel leaves each block's
// share in the workspace, and the second merges the shares and computes what follows from them.
#pragma once

#include <optional>
#include <vector>

#include "scheduler/domain/domain.h"
#include "scheduler/plan.h"

namespace fusewright {

// A location's buffer is a tensor of the whole graph, as a Domain numbers them, or the workspace.
struct MergeKernel {
  Graph graph;
  std::vector<Location> first_tensors;
  std::vector<Location> second_tensors;
  int64_t workspace_bytes = 0;
};

class SplitReduction {
 public:
  // Shares out those of `reductions` that follow no other of them. Throws Refused if what follows is
  // larger than their results, since that is a kernel of its own.
  SplitReduction(const Graph& whole, const std::vector<NodeId>& reductions);

  Domain first_domain(Order order) const { return build_domain(first_, first_partial_, order); }
  MergeKernel second_step(const Domain& first, const Tile& tile) const;

 private:
  // An output of the first kernel.
  struct Handover {
    NodeId node = 0;    // of the whole graph
    int position = -1;  // of the shared reduction's result, or -1 for an ordinary value
  };

  void classify(const std::vector<NodeId>& reductions);
  void build_first();

  const Graph& whole_;
  std::vector<bool> shared_;
  std::vector<bool> late_;  // depends on a shared reduction, or must wait for the nodes that do
  std::vector<bool> in_second_;
  Graph first_;
  std::vector<NodeId> first_partial_;
  std::vector<Handover> handovers_;  // by output of the first kernel
};

}  // namespace fusewright
