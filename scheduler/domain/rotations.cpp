#include "scheduler/domain/rotations.h"

namespace fusewright {

std::optional<Rotation> find_rotation(const Graph& graph, const Node& concat) {
  if (concat.operands.size() != 2 || graph[concat.operands[0]].shape != graph[concat.operands[1]].shape)
    return {};
  Rotation rotation;
  std::array<const Node*, 2> views{};
  for (size_t half = 0; half < 2; ++half) {
    NodeId id = concat.operands[half];
    for (; graph[id].operands.size() == 1 && (graph[id].is<Map>() || graph[id].is<Cast>());
         id = graph[id].operands[0]) {
      rotation.ops.at(half).insert(rotation.ops.at(half).begin(), id);
    }
    if (!graph[id].is<View>()) return {};
    views.at(half) = &graph[id];
  }
  if (views[0]->operands != views[1]->operands) return {};
  rotation.source = views[0]->operands[0];
  const int axis = concat.as<Concat>().axis;
  Indices inside = axis_variables(concat.shape);
  const Index half = inside[axis] / views[0]->shape[axis];
  inside[axis] = inside[axis] % views[0]->shape[axis];
  for (int k = 0; k < graph[rotation.source].rank(); ++k) {
    const Index& first = views[0]->as<View>().source[k];
    const Index jump = views[1]->as<View>().source[k] - first;
    if (!jump.is_constant()) return {};
    rotation.at.push_back(first.substitute(inside) + half * jump.constant());
  }
  return rotation;
}

}  // namespace fusewright
