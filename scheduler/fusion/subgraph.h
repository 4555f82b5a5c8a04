// A group of anchors as a graph of its own. Groups of equal structure give equal graphs.
#pragma once

#include <vector>

#include "scheduler/fusion/cut_points.h"

namespace fusewright {

struct Subgraph {
  Graph graph;  // as build_domain takes it
  // For each input and then each output, the node whose memory it is, or a Constant: see kFixedNumber.
  std::vector<NodeId> tensors;
  std::vector<NodeId> nodes;  // all that it computes
};

class SubgraphExtractor {
 public:
  SubgraphExtractor(const Graph& graph, const CutPoints& cut_points);

  const Graph& graph() const { return graph_; }
  const CutPoints& cut_points() const { return cut_points_; }

  // `members` is sorted.
  Subgraph cut(const std::vector<NodeId>& members) const;
  // The strides of an anchor in memory.
  const Shape& strides(NodeId cut_point) const;

 private:
  Input facts_of(NodeId source) const;

  const Graph& graph_;
  const CutPoints& cut_points_;
  std::vector<Shape> natural_;
  std::vector<NodeId> passed_streams_;  // sorted
};

}  // namespace fusewright
