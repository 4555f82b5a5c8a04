#include "scheduler/layouts.h"

#include "ir/address.h"
#include "scheduler/dimensions.h"

namespace fusewright {
namespace {

// The number of distinct elements that strides reach; a stride of 0 expresses no preference.
int64_t reach(const Shape& sizes, const Shape& strides) {
  int64_t count = 1;
  for (size_t axis = 0; axis < sizes.size(); ++axis) count *= strides[axis] == 0 ? 1 : sizes[axis];
  return count;
}

Shape inherited_order(const Graph& graph, NodeId id, const std::vector<Shape>& orders) {
  const Node& node = graph[id];
  if (is_memory(graph, id)) return memory_strides(graph, id);
  Shape order(node.shape.size());
  if (node.is<View>()) {
    const Index offset = linear_offset(node.as<View>().source, orders[node.operands[0]]);
    for (int axis = 0; axis < node.rank(); ++axis) order[axis] = std::abs(first_step(offset, axis));
  } else if (!node.is<Gather>() && !node.is<Random>() && !node.is<Opaque>() && !table_of(node)) {
    for (const NodeId operand : node.operands) {
      if (reach(node.shape, orders[operand]) > reach(node.shape, order)) order = orders[operand];
    }
  }
  return order;
}

}  // namespace

std::vector<Shape> natural_strides(const Graph& graph) {
  std::vector<Shape> orders;
  orders.reserve(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) orders.push_back(inherited_order(graph, id, orders));
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Shape& sizes = graph[id].shape;
    const bool is_ordered = reach(sizes, orders[id]) == element_count(sizes);
    orders[id] = is_ordered ? dense_strides_like(sizes, orders[id]) : row_major_strides(sizes);
  }
  return orders;
}

}  // namespace fusewright
