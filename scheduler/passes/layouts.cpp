#include "scheduler/passes/layouts.h"

#include <algorithm>

#include "ir/address.h"

namespace fusewright {
namespace {

constexpr int64_t kMaxRepeats = 4;

// The number of distinct elements that strides reach; a stride of 0 expresses no preference.
int64_t reach(const Shape& sizes, const Shape& strides) {
  int64_t count = 1;
  for (size_t axis = 0; axis < sizes.size(); ++axis) count *= strides[axis] == 0 ? 1 : sizes[axis];
  return count;
}

bool inherits_order(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  return !is_memory(graph, id) && !node.is<Gather>() && !node.is<Random>() && !node.is<Opaque>() &&
         !table_of(node);
}

// Strides that only rank the node's axes. An elementwise node takes those of its least broadcast operand.
Shape inherited_order(const Graph& graph, NodeId id, const std::vector<Shape>& orders) {
  const Node& node = graph[id];
  if (is_memory(graph, id)) return memory_strides(graph, id);
  Shape order(node.shape.size());
  if (node.is<View>()) {
    const Index offset = linear_offset(node.as<View>().source, orders[node.operands[0]]);
    for (int axis = 0; axis < node.rank(); ++axis) {
      order[axis] = std::abs(stride_along(offset, axis));
      // A view that repeats each element a few times moves only after those.
      const int64_t tried = offset.is_affine() ? 0 : std::min(node.shape[axis], kMaxRepeats + 1);
      for (int count = 3; order[axis] == 0 && count <= tried; ++count)
        order[axis] = spread_along(offset, axis, count);
    }
  } else if (inherits_order(graph, id)) {
    for (const NodeId operand : node.operands) {
      if (reach(node.shape, orders[operand]) > reach(node.shape, order)) order = orders[operand];
    }
  }
  return order;
}

}  // namespace

std::vector<Shape> natural_strides(const Graph& graph, const std::vector<bool>& wanted) {
  std::vector<bool> needed = wanted;
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    if (!needed[id] || !inherits_order(graph, id)) continue;
    for (const NodeId operand : graph[id].operands) needed[operand] = true;
  }
  std::vector<Shape> orders(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (needed[id]) orders[id] = inherited_order(graph, id, orders);
  }
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!wanted[id]) continue;
    const Shape& sizes = graph[id].shape;
    const bool is_ordered = reach(sizes, orders[id]) == element_count(sizes);
    orders[id] = is_ordered ? dense_strides_like(sizes, orders[id]) : row_major_strides(sizes);
  }
  return orders;
}

}  // namespace fusewright
