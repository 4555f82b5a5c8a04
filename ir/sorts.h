// Sorts as graph nodes.
#pragma once

#include <optional>

#include "ir/builder.h"

namespace fusewright {

// A row may have at most 2 to this power elements, so that its positions fit in an int32 with room to spare.
inline constexpr int kMaxSortedBits = 30;

inline bool is_sort(const Node& node) { return node.is<ArgSort>() || node.is<Sort>(); }
inline bool is_running_top_k(const Node& node) {
  return node.is<Sort>() && node.as<Sort>().kind == Sort::Kind::Running;
}

// An ArgSort that keeps the first `count` positions.
NodeId argsort(Builder& builder, NodeId value, const ArgSort& how, int64_t count);

// The Gather that reads a source of shape `sizes` at one index tensor along `axis`, which is `count` long.
Gather gather_along(Shape sizes, int axis, int64_t count);
NodeId take_along(Builder& builder, NodeId source, NodeId indices, int axis);

// The ArgSort that the node is, or whose sorted values it is.
std::optional<NodeId> sort_behind(const Graph& graph, NodeId id);

}  // namespace fusewright
