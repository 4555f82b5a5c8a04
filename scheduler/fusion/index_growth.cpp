#include "scheduler/fusion/index_growth.h"

#include <algorithm>
#include <memory>

namespace fusewright {
namespace {

constexpr int kMaxAtoms = 192;

// The index at which a node is read. Null stands for any affine index, which adds no complexity.
struct ReadIndex {
  std::shared_ptr<const Indices> at;
  int atoms = 0;
};

ReadIndex read_index(const Indices& at) {
  if (std::ranges::all_of(at, &Index::is_affine)) return {};
  int atoms = 0;
  for (const Index& index : at) atoms += index.complexity();
  return {std::make_shared<const Indices>(at), atoms};
}

}  // namespace

std::vector<NodeId> find_overgrown_views(const Graph& graph) {
  std::vector<NodeId> views;
  std::vector<ReadIndex> longest(graph.size());
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    const Node& node = graph[id];
    ReadIndex read = std::move(longest[id]);
    if (node.is<View>() && !node.as<View>().is_exchange) {
      const Indices& source = node.as<View>().source;
      read = read.at ? read_index(substitute(source, *read.at)) : read_index(source);
      if (read.atoms > kMaxAtoms) {
        views.push_back(id);
        read = read_index(source);
      }
    } else if (!node.is<Map>() && !node.is<Cast>() && !node.is<Concat>() && !node.is<View>()) {
      continue;
    }
    for (const NodeId operand : node.operands) {
      if (read.atoms > longest[operand].atoms) longest[operand] = read;
    }
  }
  return views;
}

}  // namespace fusewright
