// Finds the cut points: the nodes whose values may pass between kernels through memory. They are the inputs,
// reductions, scans, calls and writes, and values that are expensive to recompute. Every other node is
// recomputed by each kernel that needs it, so the segmenter has only cut points to group.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace fusewright {

struct CutPoints {
  std::vector<bool> is_cut_point;  // by node, as are the others
  // The edges between cut points: those that each one reads through ordinary nodes, and those that read it.
  std::vector<std::vector<NodeId>> sources;
  std::vector<std::vector<NodeId>> readers;
  // The node whose buffer other kernels read: the cut point itself, or a Store of it that the graph has.
  std::vector<NodeId> backing;
};

// Whether the node is a scatter that updates an input in place.
inline bool is_update(const Graph& graph, NodeId id) {
  return graph[id].is<Scatter>() && has_effect(graph, id);
}

CutPoints find_cut_points(const Graph& graph);

}  // namespace fusewright
