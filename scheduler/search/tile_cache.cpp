#include "scheduler/search/tile_cache.h"

#include <algorithm>

namespace fusewright {
namespace {

bool nodes_match(const Node& first, const Node& second) {
  if (!first.is<Constant>() || !second.is<Constant>()) return first == second;
  return first.dtype == second.dtype && first.shape == second.shape;
}

bool instructions_match(const Instruction& first, const Instruction& second) {
  if (first.kind != InstructionKind::Constant && first.kind != InstructionKind::ClampMagnitude)
    return first == second;
  Instruction changed = first;
  changed.constant = second.constant;
  return changed == second;
}

// Tensors and slides need no comparison: they follow from the graph and the instructions.
bool is_same_but_for_constants(const Domain& first, const Domain& second) {
  const auto& [graph, order, processor, cuts_rows, for_tensor_cores, products, extents, tensors, roots,
               instructions, slides, chain] = first;
  return order == second.order && processor == second.processor && cuts_rows == second.cuts_rows &&
         extents == second.extents && roots == second.roots && graph.inputs == second.graph.inputs &&
         graph.outputs == second.graph.outputs &&
         std::ranges::equal(instructions, second.instructions, instructions_match) &&
         std::ranges::equal(graph.nodes, second.graph.nodes, nodes_match);
}

size_t hash_but_for_constants(const Domain& domain) {
  size_t seed = 0;
  for (const Node& node : domain.graph.nodes) seed = mix_hash(seed, node.is<Constant>() ? 0 : node.hash());
  return seed;
}

}  // namespace

const std::vector<RankedTile>& TileCache::rank(const std::shared_ptr<const Domain>& domain, int count) {
  const size_t hash = hash_but_for_constants(*domain);
  for (auto [match, end] = entries_.equal_range(hash); match != end; ++match) {
    const Entry& entry = match->second;
    if (entry.count == count && is_same_but_for_constants(*entry.domain, *domain)) return entry.tiles;
  }
  Entry entry{domain, count, rank_tiles(*domain, device_, {count, shares_launch_})};
  return entries_.emplace(hash, std::move(entry))->second.tiles;
}

}  // namespace fusewright
