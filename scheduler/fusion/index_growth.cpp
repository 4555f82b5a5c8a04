#include "scheduler/fusion/index_growth.h"

#include <algorithm>
#include <memory>

namespace fusewright {
namespace {

constexpr int kMaxAtoms = 192;

// Where a node is read. Without indices, it is as simple as at the node's own axes.
struct Reading {
  std::shared_ptr<const Indices> at;
  int atoms = 0;
};

Reading reading_at(const Indices& at) {
  if (std::ranges::all_of(at, &Index::is_affine)) return {};
  int atoms = 0;
  for (const Index& index : at) atoms += index.complexity();
  return {std::make_shared<const Indices>(at), atoms};
}

}  // namespace

std::vector<NodeId> overgrown_views(const Graph& graph) {
  std::vector<NodeId> views;
  std::vector<Reading> longest(graph.size());
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    const Node& node = graph[id];
    Reading reading = std::move(longest[id]);
    if (node.is<View>()) {
      const Indices& source = node.as<View>().source;
      reading = reading.at ? reading_at(substitute(source, *reading.at)) : reading_at(source);
      if (reading.atoms > kMaxAtoms) {
        views.push_back(id);
        reading = reading_at(source);
      }
    } else if (!node.is<Map>() && !node.is<Cast>() && !node.is<Concat>()) {
      continue;
    }
    for (const NodeId operand : node.operands) {
      if (reading.atoms > longest[operand].atoms) longest[operand] = reading;
    }
  }
  return views;
}

}  // namespace fusewright
