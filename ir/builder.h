// Builds a Graph from primitives. Equal nodes are shared, views are composed, and whatever is empty
// folds to a constant. Types and shapes must already agree: promotion, broadcasting and the messages
// for users belong to the definition API.
#pragma once

#include <map>
#include <utility>
#include <vector>

#include "ir/graph.h"
#include "ir/support/hash_index.h"

namespace fusewright {

class Builder {
 public:
  // Has room for about so many nodes from the start.
  explicit Builder(int expected_nodes) { graph_.nodes.reserve(expected_nodes); }
  Builder() = default;

  // The reference lasts until the next node is added.
  const Node& operator[](NodeId id) const { return graph_[id]; }
  const Graph& graph() const { return graph_; }
  Shape shape(NodeId id) const { return graph_[id].shape; }
  DType dtype(NodeId id) const { return graph_[id].dtype; }

  // Inputs take their positions in the order of these calls.
  NodeId input(DType type, const Shape& sizes, Input facts);
  NodeId input(DType type, const Shape& sizes);  // row-major and aligned
  NodeId constant(Scalar value, DType type, const Shape& sizes = {}, bool from_sizes = false);
  NodeId constant_like(NodeId model, double value);
  NodeId iota(int64_t count);
  NodeId random(NodeId seed, NodeId stream, const Shape& sizes);

  NodeId map(Op op, std::vector<NodeId> operands);
  NodeId cast(NodeId value, DType type);
  NodeId reinterpret(NodeId value, DType type);

  NodeId view(NodeId value, const Shape& sizes, Indices source);
  // Adds leading axes, and stretches those of size 1.
  NodeId broadcast(NodeId value, const Shape& sizes);
  NodeId reshape(NodeId value, const Shape& sizes);
  NodeId permute(NodeId value, const std::vector<int>& order);
  // `count` elements from `start` on; a negative step flips.
  NodeId slice(NodeId value, int axis, int64_t start, int64_t count, int64_t step = 1);
  NodeId concat(const std::vector<NodeId>& pieces, int axis);
  NodeId gather(NodeId source, const std::vector<NodeId>& indices, const Gather& how);
  // The value. Computing an element is an error where `holds`, a bool of the same shape, is false.
  NodeId checked(NodeId value, NodeId holds, std::string failure);
  NodeId scatter(NodeId base, NodeId updates, const std::vector<NodeId>& indices, const Scatter& how);

  NodeId reduce(Reducer reducer, NodeId value, std::vector<int> axes);
  // For the reducers that give two results.
  std::pair<NodeId, NodeId> reduce_pair(Reducer reducer, NodeId value, std::vector<int> axes);
  NodeId scan(Op combine, NodeId value, int axis);
  // `initial` has size 1 along the axis, and is the state before the first step.
  NodeId recurrence(NodeId factors, NodeId terms, int axis, bool reverse, std::optional<NodeId> initial = {});
  NodeId segments(Op combine, NodeId values, NodeId splits);
  // For each of `count` positions, the number of splits that are no greater.
  NodeId search(NodeId splits, int64_t count);

  // Operands that are not addressable are stored in row-major order.
  NodeId opaque(Opaque call, const std::vector<NodeId>& operands);
  NodeId opaque_result(NodeId call, int position, DType type, const Shape& sizes, const Shape& strides);

  // The value in memory of its own. Strides must not make it overlap itself.
  NodeId store(NodeId value, const Shape& strides);
  // The value, addressable with these strides, at no cost if it already is. A stride may be zero on an
  // axis along which the value does not change.
  NodeId with_strides(NodeId value, const Shape& strides);
  // Overwrites an input when the call ends.
  void store_into(NodeId input, NodeId value);
  // Returns the value as it lies in memory, so it aliases what it is a view of: `store` it first to get
  // a tensor of its own. A value that is not addressable is stored in row-major order.
  void output(NodeId value);
  void output(NodeId value, const Shape& strides);

  // Adds a node of another graph, whose operands have been renumbered, as it is.
  NodeId add(Node node);
  Graph finish() && { return std::move(graph_); }

 private:
  NodeId addressable(NodeId value);
  NodeId empty(DType type, const Shape& sizes) { return constant({}, type, sizes); }

  Graph graph_;
  HashIndex shared_;
  std::map<std::pair<Shape, Shape>, Indices> reshapes_;  // by the old and the new sizes; layers repeat them
};

}  // namespace fusewright
