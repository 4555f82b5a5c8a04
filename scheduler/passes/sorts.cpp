#include "scheduler/passes/sorts.h"

#include <algorithm>
#include <bit>
#include <map>
#include <optional>

#include "ir/passes/formula.h"
#include "ir/passes/sort_keys.h"
#include "ir/rewrite.h"
#include "ir/sorts.h"
#include "scheduler/passes/long_sorts.h"

namespace fusewright {
namespace {

using namespace formula;

// Keys of 64 bits are first narrowed down to the least ones, if those are at most this fraction of a row.
constexpr int64_t kMinNarrowingRatio = 4;

struct Range {
  int64_t min = 0;
  int64_t max = 0;
};

// Finds bounds on integers. Narrow keys share a word with their positions, and few keys can be counted.
class Ranges {
 public:
  // An index is in range, or else the call fails.
  explicit Ranges(const Graph& graph) : graph_(graph) {
    for (const Node& node : graph.nodes) {
      if (!node.is<Gather>() && !node.is<Scatter>()) continue;
      const Shape& limits = node.is<Gather>() ? node.as<Gather>().limits : node.as<Scatter>().limits;
      for (size_t k = 0; k < limits.size(); ++k) {
        NodeId index = node.operands[node.operands.size() - limits.size() + k];
        while (keeps_every_value(graph[index])) index = graph[index].operands[0];
        checked_.emplace(index, limits[k]);
      }
    }
  }

  // Nothing unless the values fit an int32.
  std::optional<Range> of(NodeId id) const {
    std::optional<Range> best;
    for (;; id = graph_[id].operands[0]) {
      const std::optional<Range> own = own_range(id);
      // A cast may wrap the values that its type lacks.
      if (own && (!best || (own->min >= best->min && own->max <= best->max))) best = own;
      const Node& node = graph_[id];
      if (!node.is<View>() && !node.is<Gather>() && !node.is<Store>() && !casts_integers(node)) return best;
    }
  }

 private:
  bool casts_integers(const Node& node) const {
    return node.is<Cast>() && !node.as<Cast>().reinterpret && is_integer(node.dtype) &&
           is_integer(graph_[node.operands[0]].dtype) && !is_encoded(graph_[node.operands[0]].dtype);
  }

  // Whether it is a widening cast or a reshape.
  bool keeps_every_value(const Node& node) const {
    if (!node.is<View>()) return casts_integers(node) && node.dtype == DType::Int64;
    const Node& source = graph_[node.operands[0]];
    return node.elements() == source.elements() &&
           linear_offset(node.as<View>().source, row_major_strides(source.shape)) ==
               linear_offset(axis_variables(node.shape), row_major_strides(node.shape));
  }

  // The values lie in [0, limit).
  std::optional<int64_t> limit_of(NodeId id) const {
    const Node& node = graph_[id];
    if (const auto checked = checked_.find(id); checked != checked_.end()) return checked->second;
    if (node.is<ArgSort>()) return graph_[node.operands[0]].shape[node.as<ArgSort>().axis];
    if (node.is<Result>() && node.as<Result>().position == 1) {
      const Node& pair = graph_[node.operands[0]];
      if (pair.is<Reduce>() && pair.as<Reduce>().combiner().finds_position)
        return graph_[pair.operands[0]].elements() / pair.elements();
    }
    return std::nullopt;
  }

  std::optional<Range> own_range(NodeId id) const {
    const DType type = graph_[id].dtype;
    const int64_t most = std::min<int64_t>(highest(type).as_integer(), INT32_MAX);
    if (const std::optional<int64_t> limit = limit_of(id); limit && *limit <= most)
      return Range{0, *limit - 1};
    if (size_of(type) > 4) return std::nullopt;
    return Range{lowest(type).as_integer(), highest(type).as_integer()};
  }

  const Graph& graph_;
  std::map<NodeId, int64_t> checked_;
};

// What the graph reads of one ArgSort.
struct Uses {
  int64_t count = 0;  // along the axis
  bool values = false;
  bool positions = false;
};

struct Sorted {
  NodeId values = -1;
  NodeId positions = -1;
};

class SortLowering {
 public:
  SortLowering(Builder& b, const Node& node, const Uses& uses, std::optional<Range> range,
               const Device& device)
      : b_(b),
        how_(node.as<ArgSort>()),
        value_(node.operands[0]),
        type_(b.dtype(value_)),
        uses_(uses),
        wanted_{how_.axis, uses.count},
        device_(device),
        floats_{type_, how_.descending, uses.positions || how_.stable} {
    // Keys that start at 0 take one more bit than the range, for their sign.
    if (range && range->max - range->min < INT32_MAX) range_ = range;
    if (range && type_ == DType::Int64) value_ = b.cast(value_, DType::Int32);
  }

  Sorted run(Order order) {
    const bool is_float = is_floating(type_);
    SortKeys keys = encode();
    if (is_float && how_.descending) std::tie(keys.floats, keys.encoding) = std::pair(value_, floats_);
    keys.may_sum_again = order == Order::Free;
    if (!uses_.positions && !(is_float && floats_.equates_zeros)) {
      keys.packed = keys.order;
      return {decode(least_keys(b_, keys, wanted_, device_))};
    }
    if (keys.bits > 32) {
      const NodeId positions = b_.cast(wide_positions(real(keys.order)), DType::Int64);
      return {take_along(b_, value_, positions, how_.axis), positions};
    }
    // Both zeros have one order, so a float's sign goes below its position.
    const bool has_sign = is_float && uses_.values;
    const Shape sizes = b_.shape(value_);
    Real low = real(positions_along(b_, sizes, how_.axis));
    if (has_sign) low = low * 2 + real(floats_.is_negative(b_, value_)).to(DType::Int32);
    keys = packed_with(b_, keys, low.id(), sizes[how_.axis] * (has_sign ? 2 : 1));
    const NodeId sorted = least_keys(b_, keys, wanted_, device_);
    low = real(low_part(b_, keys, sorted));
    return {decode(order_part(b_, keys, sorted), ne(low & 1, 0).id()),
            (has_sign ? map(Op::ShiftRight, {low, 1}) : low).to(DType::Int64).id()};
  }

 private:
  Real real(NodeId id) const { return {b_, id}; }

  SortKeys encode() {
    if (is_floating(type_)) return {floats_.encode(b_, value_), floats_.bits()};
    if (!range_) return {order_keys(b_, value_, how_.descending), info(b_.dtype(value_)).bits};
    const Real x = real(value_).to(DType::Int32);
    const int64_t span = range_->max - range_->min;
    return {(how_.descending ? range_->max - x : x - range_->min).id(),
            static_cast<int>(std::bit_width(static_cast<uint64_t>(span))) + 1, span + 1};
  }

  NodeId decode(NodeId order, NodeId negative = -1) {
    if (is_floating(type_)) return floats_.decode(b_, order, negative);
    if (!range_) return b_.cast(order_keys(b_, order, how_.descending), type_);
    return (how_.descending ? range_->max - real(order) : real(order) + range_->min).to(type_).id();
  }

  NodeId take(NodeId source, NodeId positions) { return take_along(b_, source, positions, how_.axis); }

  // Keys of 64 bits leave no room for positions. Those at or below the last one wanted are found first.
  NodeId wide_positions(const Real& order) {
    const Shape sizes = b_.shape(order.id());
    if (uses_.count * kMinNarrowingRatio > sizes[how_.axis]) return by_halves(order);
    const NodeId least = least_keys(b_, {.order = order.id(), .bits = 64, .packed = order.id()},
                                    {how_.axis, uses_.count, false}, device_);
    const Real last = real(b_.broadcast(b_.reduce(Reducer::Max, least, {how_.axis}), sizes));
    const Real side = (order > last).to(DType::Int32) - (order < last).to(DType::Int32);
    const NodeId chosen = least_positions(b_, {side.id(), 2}, wanted_, device_);
    return uses_.count == 1 ? chosen : take(chosen, by_halves(real(take(order.id(), chosen))));
  }

  // Two stable sorts: by the low words, and then by the high ones.
  NodeId by_halves(const Real& order) {
    const Real low = map(Op::BitXor, {order.to(DType::Int32), INT32_MIN});
    const Real high = map(Op::ShiftRight, {order, 32}).to(DType::Int32);
    const NodeId first =
        least_positions(b_, {low.id(), 32}, {how_.axis, b_.shape(order.id())[how_.axis]}, device_);
    return take(first, least_positions(b_, {take(high.id(), first), 32}, wanted_, device_));
  }

  Builder& b_;
  ArgSort how_;
  NodeId value_;
  DType type_;
  Uses uses_;
  Least wanted_;
  const Device& device_;
  FloatKeys floats_;
  std::optional<Range> range_;
};

std::map<NodeId, Uses> find_uses(const Graph& graph) {
  std::map<NodeId, Uses> found;
  const std::vector<bool> live = live_nodes(graph);
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& user = graph[id];
    for (int k = 0; k < length(user.operands) && live[id]; ++k) {
      const NodeId operand = user.operands[k];
      const std::optional<NodeId> sort = sort_behind(graph, operand);
      if (!sort || sort == sort_behind(graph, id)) continue;
      const int axis = graph[*sort].as<ArgSort>().axis;
      const int64_t size = graph[operand].shape[axis];
      Uses& uses = found[*sort];
      (operand == *sort ? uses.positions : uses.values) = true;
      const int64_t read = user.is<View>() ? user.as<View>().source[axis].max() + 1 : size;
      uses.count = std::max(uses.count, std::min(read, size));
    }
  }
  return found;
}

}  // namespace

Graph lower_sorts(Graph graph, const Device& device, Order order) {
  if (std::ranges::none_of(graph.nodes, &Node::is<ArgSort>)) return graph;
  graph = without_dead_nodes(std::move(graph));
  const std::map<NodeId, Uses> uses = find_uses(graph);
  const Ranges ranges(graph);
  std::map<NodeId, Sorted> results;
  return without_dead_nodes(rewrite(graph, [&](Builder& b, NodeId id, Node node, auto&) {
    if (node.is<ArgSort>()) {
      const NodeId value = graph[id].operands[0];
      const std::optional<Range> range = is_floating(graph[value].dtype) ? std::nullopt : ranges.of(value);
      return (results[id] = SortLowering(b, node, uses.at(id), range, device).run(order)).positions;
    }
    if (const std::optional<NodeId> sort = sort_behind(graph, id)) return results.at(*sort).values;
    if (!node.is<View>() || !sort_behind(graph, graph[id].operands[0])) return b.add(std::move(node));
    return b.view(node.operands[0], node.shape, node.as<View>().source);
  }));
}

}  // namespace fusewright
