#include "scheduler/domain/windows.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace fusewright {
namespace {

// Together these keep an unrolled sum within the limits of ValueLowering.
constexpr int64_t kMaxUnrolledTaps = 81;
constexpr size_t kMaxMasks = 6;
constexpr size_t kMaxPathNodes = 6;

// The constant that fills the node, or null. That of a narrow float lies under a cast, and perhaps a view.
const Constant* filling_of(const Graph& graph, NodeId id) {
  if (graph[id].is<View>()) id = graph[id].operands[0];
  if (graph[id].is<Cast>() && is_narrow_float(graph[id].dtype)) id = graph[id].operands[0];
  return std::get_if<Constant>(&graph[id].operation);
}

bool applies(const Node& node, Op op) { return node.is<Map>() && node.as<Map>().op == op; }

std::set<int> variables_of(const Index& index) {
  std::set<int> variables;
  index.for_each_variable([&](const Atom& atom) { variables.insert(atom.variable); });
  return variables;
}

// The axes of the view that reach one element in several ways, some of them reduced and some kept.
std::set<int> overlapping_axes(const Node& view, const std::vector<int>& reduced) {
  std::set<int> axes;
  for (const Index& index : view.as<View>().source) {
    const std::set<int> used = variables_of(index);
    const auto is_reduced = [&](int axis) { return std::ranges::count(reduced, axis) > 0; };
    if (std::ranges::all_of(used, is_reduced) || std::ranges::none_of(used, is_reduced)) continue;
    int64_t ways = 1;
    for (const int axis : used) ways *= view.shape[axis];
    if (ways > index.max() - index.min() + 1) axes.insert(used.begin(), used.end());
  }
  return axes;
}

// How far the index moves while the axis runs over its extent.
int64_t travel(const Index& index, int axis, int64_t extent) {
  const Index alone =
      index.substitute([&](const Atom& atom) { return atom.variable == axis ? Index::of(atom) : Index(0); });
  return extent > 1 ? alone.max() - alone.min() : 0;
}

}  // namespace

std::optional<WindowSum> as_window_sum(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  if (!node.is<Reduce>() || node.as<Reduce>().reducer != Reducer::Sum || !is_floating(node.dtype)) return {};
  if (node.as<Reduce>().is_contraction) return {};
  WindowSum sum;
  const Node* terms = &graph[node.operands[0]];
  for (; applies(*terms, Op::Where) && sum.masks.size() < kMaxMasks; terms = &graph[terms->operands[1]]) {
    const Node& mask = graph[terms->operands[0]];
    const auto* otherwise = std::get_if<Constant>(&graph[terms->operands[2]].operation);
    if (otherwise == nullptr || otherwise->from_sizes || otherwise->value.as_real() != 0) return {};
    if (!mask.is<View>() && !mask.is<Constant>()) return {};
    sum.masks.push_back(terms->operands[0]);
  }
  const auto is_view = [&](NodeId factor) { return graph[factor].is<View>(); };
  if (!applies(*terms, Op::Mul) || !std::ranges::all_of(terms->operands, is_view)) return {};
  const std::vector<int>& reduced = node.as<Reduce>().axes;
  const auto rank = [&](NodeId factor) {
    return std::pair(!overlapping_axes(graph[factor], reduced).empty(),
                     graph[graph[factor].operands[0]].elements());
  };
  sum.windows = terms->operands[0];
  sum.weights = terms->operands[1];
  if (rank(sum.weights) > rank(sum.windows)) std::swap(sum.windows, sum.weights);
  std::vector<int> kept;
  int64_t kept_count = 1;
  for (const int axis : overlapping_axes(graph[sum.windows], reduced)) {
    const bool is_kept = std::ranges::count(reduced, axis) == 0;
    (is_kept ? kept : sum.tap_axes).push_back(axis);
    kept_count *= is_kept ? terms->shape[axis] : 1;
  }
  if (kept.empty()) return {};
  // The taps are the reduced axes, unless those are many and outnumber the kept ones.
  const int64_t count = terms->elements() / node.elements();
  sum.is_unrolled = count <= kMaxUnrolledTaps;
  if (sum.is_unrolled) sum.tap_axes = reduced;
  if (!sum.is_unrolled && (count > kept_count || sum.tap_axes != reduced)) sum.tap_axes = std::move(kept);
  return sum;
}

bool is_unrolled_sum(const Graph& graph, NodeId id) {
  const std::optional<WindowSum> sum = as_window_sum(graph, id);
  return sum && sum->is_unrolled;
}

std::optional<int> padded_operand(const Graph& graph, const Node& node) {
  if (!node.is<Concat>() || node.operands.size() > 3) return {};
  const auto is_alike = [&](NodeId first, NodeId second) {
    const Constant* one = filling_of(graph, first);
    const Constant* other = filling_of(graph, second);
    return one != nullptr && other != nullptr && *one == *other;
  };
  const std::vector<NodeId>& parts = node.operands;
  if (parts.size() == 3) return is_alike(parts[0], parts[2]) ? std::optional(1) : std::nullopt;
  const Constant* first = filling_of(graph, parts[0]);
  const Constant* second = filling_of(graph, parts[1]);
  // Of two constants, the padding is the one that is zero.
  if (second != nullptr && (first == nullptr || second->value.as_real() == 0)) return 0;
  return first != nullptr ? std::optional(1) : std::nullopt;
}

std::vector<NodeId> path_to_source(const Graph& graph, NodeId factor) {
  std::vector<NodeId> path = {factor};
  while (path.size() <= kMaxPathNodes) {
    const Node& node = graph[path.back()];
    const bool widens = node.is<Cast>() && size_of(node.dtype) > size_of(graph[node.operands[0]].dtype);
    const std::optional<int> next = node.is<View>() || widens ? 0 : padded_operand(graph, node);
    if (!next) break;
    path.push_back(node.operands[*next]);
  }
  return path;
}

std::vector<Slide> slides_of(const Graph& graph, const WindowSum& sum, const Indices& at) {
  const Node& view = graph[sum.windows];
  std::vector<Slide> slides;
  for (const Index& index : view.as<View>().source) {
    std::set<int> positions = variables_of(index);
    Index taps;
    int64_t reach = 0;
    for (const int axis : sum.tap_axes) {
      if (positions.erase(axis) == 0) continue;
      taps = taps + at[axis];
      reach += travel(index, axis, view.shape[axis]);
    }
    for (const int axis : positions) {
      const double step = static_cast<double>(travel(index, axis, view.shape[axis])) /
                          static_cast<double>(view.shape[axis] - 1);
      if (step == 0 || step > static_cast<double>(reach) || at[axis].is_constant()) continue;
      const auto halo = static_cast<int64_t>(std::ceil(static_cast<double>(reach + 1) / step)) - 1;
      slides.push_back({at[axis], taps, index.substitute(at), halo});
    }
  }
  return slides;
}

DimSet tap_dims(const Domain& domain) {
  DimSet dims = 0;
  for (const Slide& slide : domain.slides) {
    for (int d = 0; d < domain.rank(); ++d) dims |= slide.taps.uses(d) ? dim_bit(d) : 0;
  }
  return dims;
}

}  // namespace fusewright
