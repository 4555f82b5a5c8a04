// The nodes at which a graph may be cut. Every other node is computed again by each kernel that needs it.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace fusewright {

struct CutPoints {
  std::vector<bool> is_cut_point;  // inputs too
  // By anchor: the anchors that it reads, through nodes that are none; and those that read it.
  std::vector<std::vector<NodeId>> sources;
  std::vector<std::vector<NodeId>> readers;
  // By anchor: the node that has its elements in memory when another kernel wants them. That is itself,
  // or a Store of it that the graph has anyway.
  std::vector<NodeId> backing;
};

CutPoints find_cut_points(const Graph& graph);

}  // namespace fusewright
