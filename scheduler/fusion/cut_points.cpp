#include "scheduler/fusion/cut_points.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "ir/address.h"
#include "ir/sorts.h"
#include "scheduler/domain/windows.h"
#include "scheduler/fusion/index_growth.h"

namespace fusewright {
namespace {

// These bound a cut point's Cone (below), so that it can always be scheduled alone. A node counts once for
// each path to it, since each path may read it at another index.
constexpr int kMaxConeNodes = 64;
constexpr int kMinConeNodes = 6;
constexpr int kMaxConeReshapes = 3;
// A value with several uses is recomputed if that takes at most this many instructions, and reads at most
// this multiple of the value's own bytes.
constexpr int kMaxRepeatedInstructions = 40;
constexpr double kMaxRepeatedBytes = 1.25;
constexpr int kMinTaps = 4;  // a value that this many views each read most of is taken for a stencil's input

// All that must be computed to get a node from the nearest cut points, which are its `sources`.
struct Cone {
  int nodes = 0;
  int reshapes = 0;
  int instructions = 0;
  std::vector<NodeId> sources;
};

bool is_always_cut_point(const Node& node) {
  return node.is<Input>() || node.is<Reduce>() || node.is<Scan>() || is_sort(node) || node.is<Segments>() ||
         node.is<Scatter>() || node.is<Opaque>() || node.is<Result>() || node.is<Store>();
}

int instructions(const Node& node) {
  // With any further arithmetic this exceeds the limit, so a shared value of random bits is a cut point. If
  // each user recomputed it, they might share no input, and never be candidates for a merge.
  if (node.is<Random>()) return kMaxRepeatedInstructions;
  // A bounded search takes a probe or two. Any other table lookup is too expensive to repeat.
  if (node.is<RowSearch>() && node.operands.size() > 1) return info(Op::Div).instructions;
  if (table_of(node)) return kMaxRepeatedInstructions + 1;
  return node.is<Map>() ? info(node.as<Map>().op).instructions : 0;
}

class CutPointFinder {
 public:
  explicit CutPointFinder(const Graph& graph)
      : graph_(graph),
        uses_(graph.size()),
        taps_(graph.size()),
        repeated_(graph.size()),
        pinned_(graph.size()),
        stored_(graph.size()),
        under_window_(graph.size()),
        node_limits_(graph.size(), kMaxConeNodes),
        cones_(graph.size()) {
    for (NodeId id = graph.size() - 1; id >= 0; --id) note_uses(id);
    for (const NodeId id : find_overgrown_views(graph)) pinned_[id] = true;
    pin_operands_of_updates();
    pin_sources_of_windows();
  }

  CutPoints run() && {
    cut_points_.is_cut_point.resize(graph_.size());
    cut_points_.sources.resize(graph_.size());
    cut_points_.readers.resize(graph_.size());
    cut_points_.backing.resize(graph_.size());
    std::iota(cut_points_.backing.begin(), cut_points_.backing.end(), 0);
    for (NodeId id = 0; id < graph_.size(); ++id) {
      Cone& cone = cones_[id] = gather_cone(id);
      if (!should_cut(id, cone)) continue;
      cut_points_.is_cut_point[id] = true;
      for (const NodeId source : cone.sources) cut_points_.readers[source].push_back(id);
      cut_points_.sources[id] = std::exchange(cone, {.nodes = 1, .sources = {id}}).sources;
      if (graph_[id].is<Store>()) try_as_backing(id);
    }
    return std::move(cut_points_);
  }

 private:
  // Views and widening casts are never worth storing, so their uses count as uses of their operand.
  void note_uses(NodeId id) {
    const Node& node = graph_[id];
    const bool is_transparent = node.is<View>() || widens(node);
    for (size_t k = 0; k < node.operands.size(); ++k) {
      const NodeId operand = node.operands[k];
      if (k > 0 && operand == node.operands[k - 1]) continue;
      // The operands of a concatenation share one budget of nodes.
      node_limits_[operand] =
          std::min(node_limits_[operand], std::max(kMinConeNodes, 2 * kMaxConeNodes / length(node.operands)));
      uses_[operand] += is_transparent ? uses_[id] : 1;
      const bool broadcasts =
          (node.is<View>() || node.is<Gather>()) && node.elements() > graph_[operand].elements();
      if (node.is<View>() && !broadcasts && node.elements() > graph_[operand].elements() / 2)
        ++taps_[operand];
      if (broadcasts || (is_transparent && repeated_[id])) repeated_[operand] = true;
    }
    // An in-place store runs after all readers of the input, so its value may need an earlier kernel.
    if (node.is<Store>() && node.as<Store>().into) pinned_[node.operands[0]] = true;
    if (node.is<Store>() && std::ranges::count(scatter_bases_, id) == 0) stored_[node.operands[0]] = true;
    if (const std::optional<NodeId> table = table_of(node)) pinned_[*table] = true;
    if (node.is<Scatter>()) scatter_bases_.push_back(node.operands[0]);
  }

  // In `x[a:b] = f(x)`, f(x) may have to be stored before x changes, so it must be a cut point.
  void pin_operands_of_updates() {
    std::vector<bool> reads_updated(graph_.size());
    for (const NodeId base : scatter_bases_) reads_updated[base] = !graph_[base].is<Store>();
    for (NodeId id = 0; id < graph_.size(); ++id) {
      for (const NodeId operand : graph_[id].operands) {
        if (!reads_updated[operand]) continue;
        if (!is_always_cut_point(graph_[id])) reads_updated[id] = true;
        if (is_update(graph_, id)) pinned_[operand] = true;
      }
    }
  }

  // A window sum reads its operands once for each tap, so they are cut points, which the segmenter may merge
  // back. The cut lies before their padding.
  void pin_sources_of_windows() {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      std::optional<WindowSum> sum = as_window_sum(graph_, id);
      if (!sum) continue;
      sum->masks.insert(sum->masks.end(), {sum->windows, sum->weights});
      for (const NodeId factor : sum->masks) {
        const std::vector<NodeId> path = path_to_source(graph_, factor);
        for (const NodeId step : path) under_window_[step] = true;
        if (!graph_[path.back()].operands.empty()) pinned_[path.back()] = true;
      }
    }
  }

  bool widens(const Node& node) const {
    return node.is<Cast>() && size_of(node.dtype) >= size_of(graph_[node.operands[0]].dtype);
  }

  Cone gather_cone(NodeId id) const {
    const Node& node = graph_[id];
    Cone cone{.nodes = 1, .instructions = instructions(node)};
    for (size_t k = 0; k < node.operands.size(); ++k) {
      if (k > 0 && node.operands[k] == node.operands[k - 1] && !node.is<Concat>()) continue;
      // A call is passed a view as the memory under it, even where kernels read a copy of the view.
      const std::optional<Address> passed =
          node.is<Opaque>() ? address_of(graph_, node.operands[k]) : std::nullopt;
      const Cone& part = cones_[passed ? passed->memory : node.operands[k]];
      cone.nodes += part.nodes;
      cone.reshapes = std::max(cone.reshapes, part.reshapes);
      cone.instructions += part.instructions;
      cone.sources.insert(cone.sources.end(), part.sources.begin(), part.sources.end());
    }
    const auto* view = std::get_if<View>(&node.operation);
    if (view != nullptr && !view->is_exchange && !std::ranges::all_of(view->source, &Index::is_affine))
      ++cone.reshapes;
    std::ranges::sort(cone.sources);
    cone.sources.erase(std::ranges::unique(cone.sources).begin(), cone.sources.end());
    return cone;
  }

  bool should_cut(NodeId id, const Cone& cone) const {
    const Node& node = graph_[id];
    if (is_always_cut_point(node) || pinned_[id]) return true;
    if (node.elements() == 0) return false;
    if (cone.nodes > node_limits_[id] || cone.reshapes > kMaxConeReshapes) return true;
    if (node.is<View>() || widens(node) || under_window_[id]) return false;
    if (cone.sources.empty() && cone.instructions <= kMaxRepeatedInstructions) return false;
    // A value that is broadcast is computed once by its producer, unless it is trivial.
    const auto is_input = [&](NodeId source) { return graph_[source].is<Input>(); };
    if (repeated_[id] && (cone.instructions > 2 || !std::ranges::all_of(cone.sources, is_input))) return true;
    // Likewise for a stencil's input. The segmenter merges it back if recomputing it per tap is quicker.
    if (taps_[id] >= kMinTaps && (cone.instructions > 2 || node.is<Gather>())) return true;
    int64_t bytes = 0;
    for (const NodeId source : cone.sources) {
      const bool is_parameter = is_input(source) && graph_[source].as<Input>().by_value;
      bytes += is_parameter ? 0 : graph_[source].bytes();
    }
    const bool shrinks = static_cast<double>(bytes) > kMaxRepeatedBytes * static_cast<double>(node.bytes());
    // If the value is stored anyway, other kernels can read that, and its sources need not be stored too.
    const auto is_in_memory = [&](NodeId source) { return is_memory(graph_, source) || stored_[source]; };
    if (stored_[id] && uses_[id] > 1 && bytes >= node.bytes() &&
        !std::ranges::all_of(cone.sources, is_in_memory))
      return true;
    if (uses_[id] > 1) return shrinks || cone.instructions > kMaxRepeatedInstructions;
    return shrinks && node.is<Cast>();  // a narrowing cast is the cheapest place for a cut
  }

  // Makes the store its value's backing buffer, unless it writes in place or a scatter changes it later.
  void try_as_backing(NodeId store) {
    const NodeId value = graph_[store].operands[0];
    const Node& node = graph_[value];
    const bool is_computed =
        cut_points_.is_cut_point[value] && !is_memory(graph_, value) && !node.is<Input>();
    if (!is_computed || graph_[store].as<Store>().into || std::ranges::count(scatter_bases_, store) > 0)
      return;
    if (cut_points_.backing[value] == value) cut_points_.backing[value] = store;
  }

  const Graph& graph_;
  std::vector<int> uses_;
  std::vector<int> taps_;           // the views that read most of it, as a stencil does
  std::vector<bool> repeated_;      // some use reads each element several times
  std::vector<bool> pinned_;        // must be a cut point
  std::vector<bool> stored_;        // the graph has a Store of it
  std::vector<bool> under_window_;  // a window sum reads it, through nothing but views and pads
  std::vector<int> node_limits_;
  std::vector<NodeId> scatter_bases_;  // the nodes that a scatter updates in place
  std::vector<Cone> cones_;
  CutPoints cut_points_;
};

}  // namespace

CutPoints find_cut_points(const Graph& graph) { return CutPointFinder(graph).run(); }

}  // namespace fusewright
