// Extracts a group as a graph of its own. Groups with equal structure give equal graphs, so that equal layers
// are scheduled and compiled once.
#pragma once

#include <vector>

#include "scheduler/fusion/cut_points.h"

namespace fusewright {

struct Subgraph {
  Graph graph;  // meets the requirements of build_domain()
  // For each input and then each output: the node of the whole graph whose buffer it is, or a Constant that
  // is passed by value (see kImmediate).
  std::vector<NodeId> tensors;
  std::vector<NodeId> nodes;  // the nodes of the whole graph that it computes
};

class SubgraphExtractor {
 public:
  SubgraphExtractor(const Graph& graph, const CutPoints& cut_points);
  // With only some of the other's cut points. Their buffers keep their strides.
  SubgraphExtractor(const SubgraphExtractor& other, const CutPoints& fewer)
      : graph_(other.graph_),
        cut_points_(fewer),
        natural_(other.natural_),
        passed_streams_(other.passed_streams_) {}

  const Graph& graph() const { return graph_; }
  const CutPoints& cut_points() const { return cut_points_; }

  // `members` is sorted. Cut points outside it become inputs, and members that others read become outputs.
  Subgraph extract(const std::vector<NodeId>& members) const;
  // The strides of a cut point's buffer.
  const Shape& strides(NodeId cut_point) const;

 private:
  Input input_for(NodeId source) const;

  const Graph& graph_;
  const CutPoints& cut_points_;
  std::vector<Shape> natural_;
  std::vector<NodeId> passed_streams_;  // random stream constants passed by value; sorted
};

}  // namespace fusewright
