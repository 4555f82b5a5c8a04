// Builds a Graph, and simplifies as it goes: equal nodes are shared (CSE), a view of a view becomes one view,
// and empty tensors become constants. Types and shapes must already agree. Promotion, implicit broadcasting
// and error messages for users belong to ir/definition/.
#pragma once

#include <map>
#include <utility>
#include <vector>

#include "ir/graph.h"
#include "ir/support/hash_index.h"

namespace fusewright {

// Of a segmented reduction: int64 nodes, with one element for each row.
struct RowExtents {
  NodeId starts = 0;
  NodeId ends = 0;
  NodeId lengths = 0;
};

class Builder final : public Arithmetic {
 public:
  // Reserves space for this many nodes.
  explicit Builder(int expected_nodes) { graph_.nodes.reserve(expected_nodes); }
  Builder() = default;

  // Adding a node invalidates the reference.
  const Node& operator[](NodeId id) const { return graph_[id]; }
  const Graph& graph() const { return graph_; }
  Shape shape(NodeId id) const { return graph_[id].shape; }
  DType dtype(NodeId id) const override { return graph_[id].dtype; }

  // Inputs take their positions in the order of these calls.
  NodeId input(DType type, const Shape& sizes, Input facts);
  NodeId input(DType type, const Shape& sizes);  // row-major and aligned
  NodeId constant(Scalar value, DType type, const Shape& sizes = {}, bool from_sizes = false);
  NodeId constant_like(NodeId model, Scalar value) override;
  NodeId constant_like(NodeId model, double value) { return constant_like(model, Scalar::real(value)); }
  NodeId iota(int64_t count);
  NodeId random(NodeId seed, NodeId stream, const Shape& sizes);

  NodeId map(Op op, std::vector<NodeId> operands) override;
  NodeId cast(NodeId value, DType type);
  NodeId reinterpret(NodeId value, DType type);

  NodeId view(NodeId value, const Shape& sizes, Indices source);
  // Adds leading axes, and expands those of size 1.
  NodeId broadcast(NodeId value, const Shape& sizes);
  NodeId reshape(NodeId value, const Shape& sizes);
  NodeId permute(NodeId value, const std::vector<int>& order);
  // `count` elements from `start` on; a negative step flips.
  NodeId slice(NodeId value, int axis, int64_t start, int64_t count, int64_t step = 1);
  NodeId concat(const std::vector<NodeId>& operands, int axis);
  NodeId gather(NodeId source, const std::vector<NodeId>& indices, const Gather& how);
  // A run-time assertion. Returns the value; computing an element fails where `holds`, a bool of the same
  // shape, is false.
  NodeId checked(NodeId value, NodeId holds, std::string failure);
  NodeId scatter(NodeId base, NodeId updates, const std::vector<NodeId>& indices, const Scatter& how);

  NodeId reduce(Reducer reducer, NodeId value, std::vector<int> axes);
  // An online reduction, with its two results.
  std::pair<NodeId, NodeId> reduce_pair(Reduce how, const std::vector<NodeId>& operands);
  NodeId scan(Op combine, NodeId value, int axis);
  // `initial` has size 1 along the axis, and is the state before the first step.
  NodeId recurrence(NodeId factors, NodeId terms, int axis, bool reverse, std::optional<NodeId> initial = {});
  NodeId segments(Op combine, NodeId values, NodeId splits);
  // Every element is in [0, count]. Computing `lengths` fails if the splits decrease or are out of range,
  // with a message that names `operation`.
  RowExtents row_extents(NodeId splits, int64_t count, std::string_view operation);
  // A RowSearch: for each position in [0, count), the number of splits at or below it.
  NodeId search(NodeId splits, int64_t count);

  // Operands that are not addressable are stored in row-major order.
  NodeId opaque(Opaque call, const std::vector<NodeId>& operands);
  NodeId opaque_result(NodeId call, int position, DType type, const Shape& sizes, const Shape& strides);

  // Materializes the value in a buffer of its own. The strides must not make elements overlap.
  NodeId store(NodeId value, const Shape& strides);
  // Makes the value addressable (ir/address.h) with these strides, and stores it only if it is not already. A
  // stride may be 0 on an axis along which the value is constant.
  NodeId with_strides(NodeId value, const Shape& strides);
  // Overwrites an input when the call ends.
  void store_into(NodeId input, NodeId value);
  // Adds an output. A view of a buffer aliases that buffer, so `store` it first to get a separate tensor. A
  // value that is not addressable is stored in row-major order.
  void output(NodeId value);
  void output(NodeId value, const Shape& strides);

  // Adds a node with CSE and no other simplification. Its operands must be ids in this graph.
  NodeId add(Node node);
  // Nodes that are added from now on get this origin.
  void set_origin(Origin origin) { origin_ = origin; }
  Graph finish() && { return std::move(graph_); }

 private:
  NodeId addressable(NodeId value);
  NodeId empty(DType type, const Shape& sizes) { return constant({}, type, sizes); }

  Graph graph_;
  Origin origin_;
  HashIndex shared_;
  std::map<std::pair<Shape, Shape>, Indices> reshapes_;  // a cache, by the old and the new sizes
};

}  // namespace fusewright
