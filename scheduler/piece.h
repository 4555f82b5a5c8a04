// A group of anchors as a graph of its own. Groups of equal structure give equal graphs.
#pragma once

#include <vector>

#include "scheduler/anchors.h"

namespace fusewright {

struct Piece {
  Graph graph;  // as build_domain takes it
  // For each input and then each output, the node whose memory it is, or a Constant: see fixed_number.h.
  std::vector<NodeId> tensors;
  std::vector<NodeId> nodes;  // all that it computes
};

class PieceCutter {
 public:
  PieceCutter(const Graph& graph, const Anchors& anchors);

  const Graph& graph() const { return graph_; }
  const Anchors& anchors() const { return anchors_; }

  // `members` is sorted.
  Piece cut(const std::vector<NodeId>& members) const;
  // The strides of an anchor in memory.
  const Shape& strides(NodeId anchor) const;

 private:
  Input facts_of(NodeId source) const;

  const Graph& graph_;
  const Anchors& anchors_;
  std::vector<Shape> natural_;
  std::vector<NodeId> passed_streams_;  // sorted
};

}  // namespace fusewright
