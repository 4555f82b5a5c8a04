#include "ir/sorts.h"

#include <utility>

namespace fusewright {

NodeId argsort(Builder& builder, NodeId value, const ArgSort& how, int64_t count) {
  Shape sizes = builder.shape(value);
  const int64_t size = std::exchange(sizes[how.axis], count);
  if (size == 1 || element_count(sizes) == 0) return builder.constant({}, DType::Int64, sizes);
  return builder.add({how, DType::Int64, sizes, {value}});
}

Gather gather_along(Shape sizes, int axis, int64_t count) {
  const int64_t size = std::exchange(sizes[axis], count);
  Indices source = axis_variables(sizes);
  source[axis] = Index::variable(length(sizes), size);
  return {source, {size}};
}

NodeId take_along(Builder& builder, NodeId source, NodeId indices, int axis) {
  const Gather how = gather_along(builder.shape(source), axis, builder[indices].shape[axis]);
  return builder.gather(source, {builder.cast(indices, DType::Int64)}, how);
}

std::optional<NodeId> sort_behind(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  if (node.is<ArgSort>()) return id;
  if (!node.is<Gather>() || node.operands.size() != 2) return std::nullopt;
  const Node& sort = graph[node.operands[1]];
  if (!sort.is<ArgSort>() || sort.operands[0] != node.operands[0]) return std::nullopt;
  const int axis = sort.as<ArgSort>().axis;
  const Gather along = gather_along(graph[sort.operands[0]].shape, axis, sort.shape[axis]);
  return node.as<Gather>().source == along.source ? std::optional(node.operands[1]) : std::nullopt;
}

}  // namespace fusewright
