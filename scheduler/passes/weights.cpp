#include "scheduler/passes/weights.h"

#include <algorithm>
#include <map>

#include "ir/rewrite.h"
#include "scheduler/domain/windows.h"
#include "scheduler/passes/layouts.h"

namespace fusewright {
namespace {

// With fewer terms, the extra launch costs more than it saves.
constexpr int64_t kMinTermsToTranspose = int64_t{1} << 22;

struct Transposition {
  std::vector<NodeId> path;  // from the sum down to the weight, each an operand of the one before
  Shape strides;
};

// The axis of the path's source along which this axis of its first node runs, if there is just one.
std::optional<int> source_axis(const Graph& graph, const std::vector<NodeId>& path, int axis) {
  for (size_t k = 0; k + 1 < path.size(); ++k) {
    const auto* view = std::get_if<View>(&graph[path[k]].operation);
    if (view == nullptr) continue;
    const auto varies = [&](const Index& index) { return index.uses(axis); };
    if (std::ranges::count_if(view->source, varies) != 1) return std::nullopt;
    axis = static_cast<int>(std::ranges::find_if(view->source, varies) - view->source.begin());
  }
  return axis;
}

std::optional<Transposition> transposition_for(const Graph& graph, NodeId id, const WindowSum& sum,
                                               const std::vector<Shape>& strides) {
  const Node& result = graph[id];
  const std::vector<NodeId> weights = path_to_source(graph, sum.weights);
  const Node& weight = graph[weights.back()];
  if (graph[sum.windows].elements() < kMinTermsToTranspose ||
      weight.elements() * kMinorAccessRatio > result.elements())
    return std::nullopt;
  int fastest = 0;
  while (result.shape[fastest] == 1 || strides[id][fastest] != 1) ++fastest;
  const auto slides = [&](const Index& index) {
    return index.uses(fastest) && std::ranges::any_of(sum.tap_axes, [&](int tap) { return index.uses(tap); });
  };
  const std::optional<int> axis = source_axis(graph, weights, fastest);
  if (!axis || std::ranges::any_of(graph[sum.windows].as<View>().source, slides)) return std::nullopt;
  Shape order = strides[weights.back()];
  // A few taps of several channels are a few vectors as they lie.
  if (order[*axis] == 1 || order[*axis] * size_of(weight.dtype) < kMaxAlignment) return std::nullopt;
  for (int64_t& stride : order) stride += 2;
  order[*axis] = 1;
  Transposition found{{id, result.operands[0]}, dense_strides_like(weight.shape, order)};
  for (size_t k = 0; k < sum.masks.size(); ++k) found.path.push_back(graph[found.path.back()].operands[1]);
  found.path.insert(found.path.end(), weights.begin(), weights.end());
  return found;
}

}  // namespace

Graph with_transposed_weights(Graph graph) {
  std::map<NodeId, WindowSum> sums;
  std::vector<bool> needs_strides(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (const std::optional<WindowSum> sum = as_window_sum(graph, id)) {
      sums[id] = *sum;
      needs_strides[id] = needs_strides[path_to_source(graph, sum->weights).back()] = true;
    }
  }
  if (sums.empty()) return graph;
  const std::vector<Shape> strides = natural_strides(graph, needs_strides);
  return without_dead_nodes(rewrite(graph, [&](Builder& b, NodeId id, Node node, const auto& renamed) {
    const std::optional<Transposition> how =
        sums.contains(id) ? transposition_for(graph, id, sums[id], strides) : std::nullopt;
    if (!how) return b.add(std::move(node));
    const Node& weight = graph[how->path.back()];
    NodeId copy = b.add({Store{.strides = how->strides, .fresh = false, .ends_kernel = true},
                         weight.dtype,
                         weight.shape,
                         {renamed[how->path.back()]}});
    for (int k = length(how->path) - 2; k >= 0; --k) {
      Node user = graph[how->path[k]];
      for (NodeId& operand : user.operands) operand = operand == how->path[k + 1] ? copy : renamed[operand];
      copy = b.add(std::move(user));
    }
    return copy;
  }));
}

}  // namespace fusewright
