#include "scheduler/passes/concatenations.h"

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <set>

#include "ir/address.h"
#include "ir/contraction.h"
#include "ir/rewrite.h"

namespace fusewright {
namespace {

constexpr int kMaxHalfNodes = 32;
// A concatenation that is only stored, in runs at least this long, stays: each half gets its own store.
constexpr int64_t kMinStoredRun = 16;
// Threads exchange partners up to this many elements apart, since those share a warp under most tiles.
constexpr int64_t kMaxNearPartner = 64;
// The same in a chain of butterflies, where recomputing takes exponential work: about all that a warp holds.
constexpr int64_t kMaxChainedPartner = 2048;

// The indices, with their variable `axis` replaced.
Indices with_axis(const Indices& indices, const Shape& sizes, int axis, const Index& position) {
  Indices at = axis_variables(sizes);
  at[axis] = position;
  return substitute(indices, at);
}

// The elements from one position along the axis to the next, in row-major order.
int64_t stride_of(const Shape& sizes, int axis) { return row_major_strides(sizes)[axis]; }

// Extends the longer part's indices around the whole axis, and checks that this gives both parts.
std::optional<Indices> as_roll(const Builder& b, const Node& concat) {
  const Node& first = b[concat.operands[0]];
  const Node& second = b[concat.operands[1]];
  if (!first.is<View>() || !second.is<View>() || first.operands != second.operands) return std::nullopt;
  const int axis = concat.as<Concat>().axis;
  const int64_t head = first.shape[axis];
  const int64_t tail = second.shape[axis];
  const Index unrotated = (Index::variable(axis, head + tail) + tail) % (head + tail);
  const Indices whole = head > tail ? with_axis(first.as<View>().source, concat.shape, axis, unrotated - tail)
                                    : with_axis(second.as<View>().source, concat.shape, axis, unrotated);
  const bool agrees =
      with_axis(whole, concat.shape, axis, Index::variable(axis, head)) == first.as<View>().source &&
      with_axis(whole, concat.shape, axis, Index::variable(axis, tail) + head) == second.as<View>().source;
  return agrees ? std::optional(whole) : std::nullopt;
}

bool is_elementwise(const Node& node) { return node.is<Map>() || node.is<Cast>(); }

// A *formula*: the elementwise nodes that compute `root`, and their leaves. Nothing if it is too large.
std::optional<std::set<NodeId>> formula_of(const Builder& b, NodeId root) {
  std::set<NodeId> nodes;
  for (std::vector<NodeId> pending = {root}; !pending.empty();) {
    const NodeId id = pending.back();
    pending.pop_back();
    if (nodes.insert(id).second && is_elementwise(b[id]))
      pending.insert(pending.end(), b[id].operands.begin(), b[id].operands.end());
    if (length(nodes) > kMaxHalfNodes || is_encoded(b.dtype(id))) return std::nullopt;
  }
  return nodes;
}

// Copies a formula at another shape. `start` gives the replacement of each leaf.
NodeId rebuilt(Builder& b, const std::set<NodeId>& formula, const Shape& sizes, const auto& start) {
  std::map<NodeId, NodeId> renamed;
  for (const NodeId id : formula) {
    Node node = b[id];
    if (!is_elementwise(node)) {
      renamed[id] = start(id);
      continue;
    }
    for (NodeId& operand : node.operands) operand = renamed.at(operand);
    renamed[id] = b.add({node.operation, node.dtype, sizes, node.operands});
  }
  return renamed.rbegin()->second;
}

// A stack adds an axis to each operand. This moves such a reshape to the start of the operand's formula.
NodeId with_reshape_first(Builder& b, NodeId id) {
  const Node view = b[id];
  if (!view.is<View>() || b[view.operands[0]].elements() != view.elements()) return id;
  const std::optional<std::set<NodeId>> formula = formula_of(b, view.operands[0]);
  const auto viewed = [&](NodeId start) { return b.view(start, view.shape, view.as<View>().source); };
  return formula ? rebuilt(b, *formula, view.shape, viewed) : id;
}

// Whether a few views and elementwise nodes lead to it from a generated product. A kernel on tensor cores can
// put any two of its rows in adjacent lanes (domain/products.h).
bool follows_product(const Builder& b, NodeId value) {
  std::vector<NodeId> reached = {value};
  for (int k = 0; k < std::min(length(reached), kMaxHalfNodes); ++k) {
    const Node& node = b[reached[k]];
    if (is_contraction(node)) return true;
    if (is_elementwise(node) || node.is<View>())
      reached.insert(reached.end(), node.operands.begin(), node.operands.end());
  }
  return false;
}

class Butterfly {
 public:
  // `earlier` holds the results of the butterflies so far.
  Butterfly(Builder& b, const Node& concat, const std::set<NodeId>& earlier)
      : b_(b), concat_(concat), axis_(concat.as<Concat>().axis), earlier_(earlier) {
    const int64_t size = concat.shape[axis_];
    side_ = Index::variable(axis_, size) / (size / 2);
    inner_ = Index::variable(axis_, size) % (size / 2);
  }

  // Whether the halves read at least one Pair, and their other leaves are constants or common to both.
  bool matches() {
    std::map<NodeId, std::set<NodeId>> views;  // by their source
    for (int side = 0; side < 2; ++side) {
      std::optional<std::set<NodeId>> formula =
          formula_of(b_, with_reshape_first(b_, concat_.operands[side]));
      if (!formula) return false;
      halves_.at(side) = std::move(*formula);
      for (const NodeId id : halves_.at(side)) {
        if (b_[id].is<View>()) views[b_[id].operands[0]].insert(id);
      }
    }
    for (const auto& [source, found] : views) {
      if (found.size() == 2) add_pair(*found.begin(), *found.rbegin());
    }
    const auto is_allowed = [&](NodeId id) {
      return is_elementwise(b_[id]) || b_[id].is<Constant>() || pairs_.contains(id) ||
             (halves_[0].contains(id) && halves_[1].contains(id));
    };
    return !pairs_.empty() && std::ranges::all_of(halves_[0], is_allowed) &&
           std::ranges::all_of(halves_[1], is_allowed);
  }

  // Whether it follows another butterfly or a product, whose kernel it can join only by exchanges.
  bool needs_exchanges() const {
    return std::ranges::any_of(pairs_, [&](auto& entry) {
      const NodeId source = b_[entry.first].operands[0];
      return earlier_.contains(source) || follows_product(b_, source);
    });
  }

  NodeId build() {
    std::array<NodeId, 2> values = {build_half(0), build_half(1)};
    // Select first and round once, where both halves end in the same cast.
    const auto uncast = [&](NodeId id) {
      return b_[id].is<Cast>() && !b_[id].as<Cast>().reinterpret ? b_[id].operands[0] : id;
    };
    if (is_narrow_float(concat_.dtype)) values = {uncast(values[0]), uncast(values[1])};
    const NodeId side = b_.view(b_.iota(2), concat_.shape, {side_});
    const DType type = compute_type(concat_.dtype);
    const NodeId is_first = b_.map(Op::Eq, {side, b_.constant_like(side, 0)});
    return b_.cast(b_.map(Op::Where, {is_first, b_.cast(values[0], type), b_.cast(values[1], type)}),
                   concat_.dtype);
  }

 private:
  // Two views of one source, a constant distance apart. `low` is the first half's own.
  struct Pair {
    NodeId low = 0;
    Shape distance;  // along each axis of the source
  };

  void add_pair(NodeId low, NodeId high) {
    if (b_[high].as<View>().source < b_[low].as<View>().source) std::swap(low, high);
    Pair pair{low};
    for (size_t k = 0; k < b_[low].as<View>().source.size(); ++k) {
      const Index distance = b_[high].as<View>().source[k] - b_[low].as<View>().source[k];
      if (!distance.is_constant()) return;
      pair.distance.push_back(distance.constant());
    }
    pairs_[low] = pairs_[high] = pair;
  }

  // The element of the pair that is `step` (0 or 1) away from its low one.
  Indices source_at(const Pair& pair, const Index& step) const {
    Indices at = with_axis(b_[pair.low].as<View>().source, concat_.shape, axis_, inner_);
    for (size_t k = 0; k < at.size(); ++k) at[k] = at[k] + step * pair.distance[k];
    return at;
  }

  // The source with the elements of each pair swapped, if threads should exchange them.
  std::optional<NodeId> exchanged(const Pair& pair) {
    const NodeId source = b_[pair.low].operands[0];
    const Shape sizes = b_.shape(source);
    const NodeId uncast = b_[source].is<Cast>() ? b_[source].operands[0] : source;
    if (is_memory(b_.graph(), uncast) || std::ranges::count(pair.distance, 0) + 1 != length(sizes)) return {};
    const auto axis = static_cast<int>(std::ranges::max_element(pair.distance) - pair.distance.begin());
    const int64_t bit = pair.distance[axis];
    const int64_t apart = bit * stride_of(sizes, axis);
    const bool is_near = std::has_single_bit(static_cast<uint64_t>(apart)) &&
                         apart <= (earlier_.contains(source) ? kMaxChainedPartner : kMaxNearPartner);
    if (bit <= 0 || sizes[axis] % (2 * bit) != 0 || !(is_near || follows_product(b_, source)) ||
        b_[pair.low].as<View>().source[axis] / bit % 2 != Index(0))
      return {};
    Indices swapped = axis_variables(sizes);
    swapped[axis] = swapped[axis] + bit - swapped[axis] / bit % 2 * (2 * bit);
    return b_.add({View{swapped, true}, b_.dtype(source), sizes, {source}});
  }

  NodeId partner(const Pair& pair) {
    const NodeId source = b_[pair.low].operands[0];
    const std::optional<NodeId> swapped = exchanged(pair);
    if (!swapped) return b_.view(source, concat_.shape, source_at(pair, Index(1) - side_));
    // Not Builder::view, which would merge the two views.
    return b_.add({View{source_at(pair, side_)}, b_.dtype(source), concat_.shape, {*swapped}});
  }

  // Computes one half's formula for every element. It is right for the elements of that half.
  NodeId build_half(int side) {
    return rebuilt(b_, halves_.at(side), concat_.shape, [&](NodeId id) {
      const auto found = pairs_.find(id);
      if (found == pairs_.end())
        return b_.view(id, concat_.shape,
                       with_axis(axis_variables(b_.shape(id)), concat_.shape, axis_, inner_));
      const Pair& pair = found->second;
      const bool is_own = (id == pair.low) == (side == 0);
      return is_own ? b_.view(b_[id].operands[0], concat_.shape, source_at(pair, side_)) : partner(pair);
    });
  }

  Builder& b_;
  const Node& concat_;
  int axis_;
  const std::set<NodeId>& earlier_;
  Index side_;   // 0 in the first half, and 1 in the second
  Index inner_;  // the position within the half
  std::array<std::set<NodeId>, 2> halves_;
  std::map<NodeId, Pair> pairs_;  // by either view
};

}  // namespace

Graph simplify_concatenations(Graph graph) {
  if (std::ranges::none_of(graph.nodes, &Node::is<Concat>)) return graph;
  std::vector<bool> is_only_stored(graph.size(), true);
  for (const Node& node : graph.nodes) {
    for (const NodeId operand : node.operands)
      is_only_stored[operand] = is_only_stored[operand] && node.is<Store>();
  }
  std::set<NodeId> butterflies;
  return without_dead_nodes(rewrite(std::move(graph), [&](Builder& b, NodeId id, Node node, auto&) {
    if (!node.is<Concat>() || node.operands.size() != 2 || is_encoded(node.dtype))
      return b.add(std::move(node));
    if (const std::optional<Indices> source = as_roll(b, node))
      return b.add({View{*source}, node.dtype, node.shape, b[node.operands[0]].operands});
    if (b.shape(node.operands[0]) != b.shape(node.operands[1])) return b.add(std::move(node));
    const int axis = node.as<Concat>().axis;
    const bool suits_stores =
        is_only_stored[id] && node.shape[axis] / 2 * stride_of(node.shape, axis) >= kMinStoredRun;
    Butterfly butterfly(b, node, butterflies);
    if (!butterfly.matches() || (suits_stores && !butterfly.needs_exchanges())) return b.add(std::move(node));
    return *butterflies.insert(butterfly.build()).first;
  }));
}

}  // namespace fusewright
