#include "scheduler/passes/selections.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "ir/rewrite.h"

namespace fusewright {
namespace {

constexpr int kMaxMovedNodes = 64;
constexpr int kColumnGatherCost = 16;  // relative to reading adjacent columns

// A view or a gather that picks rows along one axis of its source, and leaves the other axes as they are.
struct Selection {
  int axis = 0;
  int64_t rows = 0;
  Index row;                      // of a view: the source's row, in terms of variable `axis`
  std::optional<NodeId> indices;  // of a gather: its index tensor
};

std::optional<Selection> as_selection(const Graph& graph, const Node& node) {
  const bool is_gather = node.is<Gather>() && node.operands.size() == 2;
  if (!is_gather && (!node.is<View>() || node.as<View>().is_exchange)) return std::nullopt;
  const Indices& source = is_gather ? node.as<Gather>().source : node.as<View>().source;
  const Shape& sizes = graph[node.operands[0]].shape;
  const Indices own = axis_variables(node.shape);
  if (sizes.size() != own.size()) return std::nullopt;
  std::optional<Selection> found;
  for (int axis = 0; axis < node.rank(); ++axis) {
    if (source[axis] == own[axis] && sizes[axis] == node.shape[axis]) continue;
    if (found || node.shape[axis] > sizes[axis]) return std::nullopt;
    found = {axis, node.shape[axis], source[axis]};
  }
  if (!found) return std::nullopt;
  Indices positions = {found->row};
  if (is_gather) {
    const Node& indices = graph[node.operands[1]];
    if (!indices.is<View>() || found->row != Index::variable(node.rank(), sizes[found->axis]))
      return std::nullopt;
    positions = indices.as<View>().source;
    found->indices = node.operands[1];
  }
  for (int axis = 0; axis < node.rank(); ++axis) {
    const auto varies = [&](const Index& index) { return index.uses(axis); };
    if (axis != found->axis && std::ranges::any_of(positions, varies)) return std::nullopt;
  }
  return found;
}

// The operands' axis that corresponds to the node's `axis`, if row k of the node needs only their row k.
std::optional<int> operand_axis(const Graph& graph, const Node& node, int axis) {
  if (node.is<Map>() || node.is<Cast>()) return axis;
  if (node.is<Result>()) return graph[node.operands[0]].is<Reduce>() ? std::optional(axis) : std::nullopt;
  if (node.is<Reduce>())
    return std::ranges::count(node.as<Reduce>().axes, axis) == 0 ? std::optional(axis) : std::nullopt;
  if (!node.is<View>() || node.as<View>().is_exchange) return std::nullopt;
  const Indices& source = node.as<View>().source;
  const auto same = std::ranges::find(source, Index::variable(axis, node.shape[axis]));
  const auto found = static_cast<int>(same - source.begin());
  const bool is_alone =
      std::ranges::count_if(source, [&](const Index& index) { return index.uses(axis); }) == 1;
  if (same == source.end() || !is_alone || graph[node.operands[0]].shape[found] != node.shape[axis])
    return std::nullopt;
  return found;
}

// The nodes that only the selection uses, directly or not, and that can compute just the selected rows. Each
// maps to its axis of rows. Empty unless one is a reduction.
std::map<NodeId, int> movable_nodes(const Graph& graph, NodeId selecting, int axis,
                                    const std::vector<int>& uses) {
  struct Reads {
    int axis = 0;
    int count = 0;
  };
  std::map<NodeId, Reads> pending = {{graph[selecting].operands[0], {axis, 1}}};
  std::map<NodeId, int> moved;
  // Users have larger ids, so taking the largest first finds all of a node's reads before the node.
  while (!pending.empty() && length(moved) < kMaxMovedNodes) {
    const auto [id, reads] = *pending.rbegin();
    pending.erase(id);
    const std::optional<int> inner = operand_axis(graph, graph[id], reads.axis);
    if (reads.count != uses[id] || !inner) continue;
    moved[id] = reads.axis;
    for (const NodeId operand : graph[id].operands) {
      Reads& its = pending.try_emplace(operand, Reads{*inner}).first->second;
      if (its.axis == *inner) ++its.count;
    }
  }
  const auto is_stranded = [&](const auto& entry) {  // a Result cannot be parted from its reduction
    return graph[entry.first].template is<Result>() && !moved.contains(graph[entry.first].operands[0]);
  };
  const auto reduces = [&](const auto& entry) { return graph[entry.first].template is<Reduce>(); };
  if (std::ranges::none_of(moved, reduces) || std::ranges::any_of(moved, is_stranded)) moved.clear();
  return moved;
}

// Columns that are gathered cost a memory sector for each element, so reducing all of them is often quicker.
bool gathers_many_columns(const Graph& graph, const Selection& how, const std::map<NodeId, int>& moved) {
  return how.indices && std::ranges::any_of(moved, [&](const auto& entry) {
           const Node& node = graph[entry.first];
           return node.is<Reduce>() && entry.second == node.rank() - 1 &&
                  how.rows * kColumnGatherCost > node.shape.back();
         });
}

// Applies a selection, whose node is `selecting`, to another value along another axis.
NodeId select(Builder& b, const Node& selecting, const Selection& how, NodeId value, int axis) {
  Shape sizes = b.shape(value);
  const int64_t limit = std::exchange(sizes[axis], how.rows);
  Indices source = axis_variables(sizes);
  Indices own(selecting.rank());
  own[how.axis] = source[axis];
  if (!how.indices) {
    source[axis] = how.row.substitute(own);
    return b.view(value, sizes, source);
  }
  source[axis] = Index::variable(length(sizes), limit);
  const NodeId indices = b.view(selecting.operands[1], sizes, own);
  return b.gather(value, {indices}, {source, {limit}, selecting.as<Gather>().failure});
}

}  // namespace

Graph select_rows_first(Graph graph) {
  if (std::ranges::none_of(graph.nodes, &Node::is<Reduce>)) return graph;
  std::vector<int> uses(graph.size());
  for (const Node& node : graph.nodes) {
    for (const NodeId operand : node.operands) ++uses[operand];
  }
  std::map<NodeId, std::pair<Selection, std::map<NodeId, int>>> moves;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const std::optional<Selection> how = as_selection(graph, graph[id]);
    if (!how) continue;
    auto moved = movable_nodes(graph, id, how->axis, uses);
    if (!moved.empty() && !gathers_many_columns(graph, *how, moved)) moves[id] = {*how, std::move(moved)};
  }
  if (moves.empty()) return graph;
  return without_dead_nodes(rewrite(graph, [&](Builder& b, NodeId id, Node selecting, const auto& renamed) {
    if (!moves.contains(id)) return b.add(std::move(selecting));
    const auto& [how, moved] = moves[id];
    std::map<NodeId, NodeId> selected;
    for (const auto& [old, axis] : moved) {
      Node node = graph[old];
      const int inner = operand_axis(graph, node, axis).value_or(axis);
      for (NodeId& operand : node.operands)
        operand = selected.contains(operand) ? selected[operand]
                                             : select(b, selecting, how, renamed[operand], inner);
      node.shape[axis] = how.rows;
      if (auto* view = std::get_if<View>(&node.operation))
        view->source[inner] = Index::variable(axis, how.rows);
      selected[old] = b.add(std::move(node));
    }
    return selected.rbegin()->second;
  }));
}

}  // namespace fusewright
