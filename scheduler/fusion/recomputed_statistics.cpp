#include "scheduler/fusion/recomputed_statistics.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <set>
#include <utility>

#include "ir/address.h"
#include "ir/contraction.h"
#include "ir/passes/chains.h"
#include "scheduler/domain/products.h"
#include "scheduler/fusion/group_graph.h"
#include "scheduler/fusion/segmenter.h"

namespace fusewright {
namespace {

constexpr int kMaxNormCutPoints = 16;
// A norm slows its products down by this share beyond their estimate, which in long ones outweighs a launch.
constexpr double kSlowdown = 0.03;

// A reduction with all that follows from it, up to the products that read that.
struct Norm {
  std::vector<NodeId> members;  // cut points, sorted
  std::vector<NodeId> products;
};

std::optional<Norm> norm_from(const Graph& graph, const CutPoints& cut_points, NodeId reduction) {
  const auto terms = [&](NodeId id) { return graph[graph[id].operands[0]].elements(); };
  Norm norm;
  for (std::set<NodeId> pending = {reduction}; !pending.empty(); pending.erase(pending.begin())) {
    const NodeId id = *pending.begin();
    const Node& node = graph[id];
    if (node.is<Reduce>() && terms(id) > terms(reduction) &&
        (is_contraction(node) || factor_type(graph, node))) {
      norm.products.push_back(id);
      continue;
    }
    const bool is_plain = node.is<Reduce>()
                              ? !is_contraction(node)
                              : node.is<Result>() || node.is<Map>() || node.is<Cast>() || node.is<View>();
    if (!is_plain || is_memory(graph, id) || length(norm.members) == kMaxNormCutPoints) return std::nullopt;
    norm.members.push_back(id);
    pending.insert(cut_points.readers[id].begin(), cut_points.readers[id].end());
  }
  return norm.products.empty() ? std::nullopt : std::optional(std::move(norm));
}

void join_sorted(std::vector<NodeId>& nodes, NodeId removed, const std::vector<NodeId>& added) {
  std::set<NodeId> joined(nodes.begin(), nodes.end());
  joined.erase(removed);
  joined.insert(added.begin(), added.end());
  nodes.assign(joined.begin(), joined.end());
}

}  // namespace

CutPoints without_cuts(CutPoints cut_points, const std::vector<NodeId>& nodes) {
  for (const NodeId id : nodes) {
    const std::vector<NodeId> sources = std::exchange(cut_points.sources[id], {});
    const std::vector<NodeId> readers = std::exchange(cut_points.readers[id], {});
    for (const NodeId source : sources) join_sorted(cut_points.readers[source], id, readers);
    for (const NodeId reader : readers) join_sorted(cut_points.sources[reader], id, sources);
    cut_points.is_cut_point[id] = false;
  }
  return cut_points;
}

std::vector<NodeId> find_recomputed_statistics(const SubgraphExtractor& extractor, ScheduleCache& schedules) {
  const Graph& graph = extractor.graph();
  CutPoints cut_points = extractor.cut_points();
  const SubgraphExtractor trial(extractor, cut_points);
  const auto microseconds = [&](const std::vector<NodeId>& members) -> double {
    const Subgraph subgraph = trial.extract(members);
    if (is_too_large(subgraph)) return INFINITY;
    const std::vector<Schedule>& ranked = schedules[subgraph.graph].ranked;
    return ranked.empty() ? INFINITY : ranked[0].microseconds;
  };
  const auto set_cuts = [&](const Norm& norm, bool is_cut) {
    for (const NodeId id : norm.members) cut_points.is_cut_point[id] = is_cut;
  };
  std::set<NodeId> in_chains;  // these are left for merge_chains()
  for (const ChainNodes& chain : find_chains(graph)) in_chains.insert({chain.inner, chain.outer});
  const auto is_in_chain = [&](NodeId id) { return in_chains.contains(id); };
  std::vector<NodeId> recomputed;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!graph[id].is<Reduce>() || !cut_points.is_cut_point[id]) continue;
    const std::optional<Norm> norm = norm_from(graph, cut_points, id);
    if (!norm || std::ranges::any_of(norm->products, is_in_chain)) continue;
    double saved = microseconds(norm->members);
    for (const NodeId product : norm->products) saved -= kSlowdown * microseconds({product});
    if (!std::isfinite(saved)) continue;
    // Products of one operand mostly share a kernel or a launch, so the time that each adds overlaps.
    const auto gains = [&](NodeId product) {
      const double before = microseconds({product});
      set_cuts(*norm, false);
      const double after = microseconds({product});
      set_cuts(*norm, true);
      return after < before + saved;
    };
    if (!std::ranges::all_of(norm->products, gains)) continue;
    cut_points = without_cuts(std::move(cut_points), norm->members);
    recomputed.insert(recomputed.end(), norm->members.begin(), norm->members.end());
  }
  // The products now read the norm's sources, which an update in place may have to overwrite before them.
  if (!recomputed.empty() && find_unorderable_update(graph, cut_points)) return {};
  return recomputed;
}

}  // namespace fusewright
