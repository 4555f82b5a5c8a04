// The pattern matching, which looks through the views that broadcast a max or a mean back over its row.
#include "ir/passes/online_reductions.h"

#include <algorithm>
#include <numbers>

namespace fusewright {
namespace {

// Shorter rows stay in registers, so one pass gains nothing, and the weighted form computes the max again.
constexpr int64_t kMinWeightedTerms = 1024;
// Beyond this factor, or its inverse, the order in which an exponent is scaled could decide an overflow.
constexpr double kMaxRate = 1e20;

bool is_map(const Node& node, Op op) { return node.is<Map>() && node.as<Map>().op == op; }

// Looks through views and, if `exact` is given, through casts between float32 and that type.
TermSource behind_views(const Graph& graph, TermSource access, std::optional<DType> exact = {}) {
  while (true) {
    const Node& node = graph[access.node];
    if (node.is<View>()) {
      access.at = substitute(node.as<View>().source, access.at);
    } else if (!node.is<Cast>() || (node.dtype != exact && graph[node.operands[0]].dtype != exact)) {
      return access;
    }
    access.node = node.operands[0];
  }
}

// Whether each element of `value` reads the reduction of its own row.
bool reads_own_row(const Graph& graph, const TermSource& access, NodeId value, const Reduce& expected) {
  const Node& node = graph[access.node];
  return node.is<Reduce>() && node.as<Reduce>() == expected && node.operands[0] == value &&
         is_identity(access.at, node.shape);
}

// The reduction that the access reads, if that is the max of each row of `value`.
std::optional<NodeId> find_max(const Graph& graph, const TermSource& access, NodeId value,
                               const std::vector<int>& axes) {
  // If the values were widened from a narrow float, casting their max to that type and back is exact.
  std::optional<DType> exact;
  if (graph[value].is<Cast>() && is_narrow_float(graph[graph[value].operands[0]].dtype)) {
    exact = graph[graph[value].operands[0]].dtype;
  }
  const TermSource max = behind_views(graph, access, exact);
  return reads_own_row(graph, max, value, {Reducer::Max, axes}) ? std::optional(max.node) : std::nullopt;
}

bool is_mean(const Graph& graph, const TermSource& access, NodeId value, const std::vector<int>& axes) {
  const TermSource mean = behind_views(graph, access);
  const Node& node = graph[mean.node];
  const bool divides = is_map(node, Op::Div);
  if (!(divides || is_map(node, Op::Mul)) || !graph[node.operands[1]].is<Constant>()) return false;
  double count = 1;
  for (const int axis : axes) count *= static_cast<double>(graph[value].shape[axis]);
  const Scalar factor = Scalar::real(divides ? count : 1 / count).converted(node.dtype);
  return graph[node.operands[1]].as<Constant>().value == factor &&
         reads_own_row(graph, behind_views(graph, {node.operands[0], mean.at}), value, {Reducer::Sum, axes});
}

// Matches (v - mean v)^2.
std::optional<OnlineReduction> match_square(const Graph& graph, const Node& term,
                                            const std::vector<int>& axes) {
  if (!is_map(term, Op::Mul) || term.operands[0] != term.operands[1]) return {};
  const Node& deviation = graph[term.operands[0]];
  if (!is_map(deviation, Op::Sub)) return {};
  const NodeId value = deviation.operands[0];
  if (!is_mean(graph, {deviation.operands[1], axis_variables(deviation.shape)}, value, axes)) return {};
  return OnlineReduction{{Reducer::Moments, axes}, {value}};
}

// The value of a constant that does not depend on sizes; 0 for any other node.
double fixed_number(const Node& node) {
  return node.is<Constant>() && !node.as<Constant>().from_sizes ? node.as<Constant>().value.as_real() : 0;
}

// Looks through constant factors and divisors, and applies them to `rate`.
NodeId behind_factors(const Graph& graph, NodeId id, double& rate) {
  while (is_map(graph[id], Op::Mul) || is_map(graph[id], Op::Div)) {
    const std::vector<NodeId>& operands = graph[id].operands;
    const bool divides = is_map(graph[id], Op::Div);
    const int side = !divides && graph[operands[0]].is<Constant>() ? 0 : 1;
    const double number = fixed_number(graph[operands[side]]);
    if (number == 0) break;
    rate = divides ? rate / number : rate * number;
    id = operands[1 - side];
  }
  return id;
}

bool depends_on(const Graph& graph, NodeId id, NodeId source) {
  if (id < source) return false;
  std::vector<bool> depends(id - source + 1);
  depends[0] = true;
  for (NodeId later = source + 1; later <= id; ++later) {
    for (const NodeId operand : graph[later].operands) {
      if (operand >= source && depends[operand - source]) depends[later - source] = true;
    }
  }
  return depends.back();
}

// Of exp(rate * (a - b)): the node of the difference, and the rate.
std::optional<std::pair<const Node*, double>> exponent_of(const Graph& graph, const Node& term) {
  if (!is_map(term, Op::Exp) && !is_map(term, Op::Exp2)) return {};
  double rate = is_map(term, Op::Exp) ? 1 : std::numbers::ln2;
  const Node& deviation = graph[behind_factors(graph, term.operands[0], rate)];
  if (!is_map(deviation, Op::Sub) || !(rate > 1 / kMaxRate && rate < kMaxRate)) return {};
  return std::pair(&deviation, rate);
}

// Matches exp(rate * (v - max v)). A weight that needs the max itself would need a second pass anyway.
std::optional<OnlineReduction> match_exponential(const Graph& graph, const Node& term,
                                                 const std::vector<int>& axes,
                                                 std::optional<NodeId> weight = {}) {
  const auto exponent = exponent_of(graph, term);
  if (!exponent) return {};
  const auto [deviation, rate] = *exponent;
  const NodeId value = deviation->operands[0];
  const auto max = find_max(graph, {deviation->operands[1], axis_variables(deviation->shape)}, value, axes);
  if (!max || (weight && depends_on(graph, *weight, *max))) return {};
  if (weight) return OnlineReduction{{Reducer::MaxWeightedSumExp, axes, rate}, {value, *weight}};
  return OnlineReduction{{Reducer::MaxSumExp, axes, rate}, {value}};
}

// The source behind its views, if it is the same for all terms of a sum along `axes`.
std::optional<TermSource> same_for_all_terms(const Graph& graph, const TermSource& given,
                                             const std::vector<int>& axes) {
  TermSource source = behind_views(graph, given);
  if (graph[source.node].is<Constant>()) std::ranges::fill(source.at, 0);
  for (const Index& index : source.at) {
    if (std::ranges::any_of(axes, [&](int axis) { return index.uses(axis); })) return {};
  }
  return source;
}

bool depends_on_max(const Graph& graph, NodeId id, NodeId value) {
  for (NodeId between = value + 1; between <= id; ++between) {
    const Node& node = graph[between];
    if (node.is<Reduce>() && node.as<Reduce>().combiner().combine == Op::Max && node.operands[0] == value &&
        depends_on(graph, id, between))
      return true;
  }
  return false;
}

// `weight` is a term of a sum along `axes`, or one factor of that term.
std::optional<SoftmaxSum> match_softmax_weight(const Graph& graph, TermSource weight,
                                               const std::vector<int>& axes) {
  SoftmaxSum sum;
  while (is_map(graph[weight.node], Op::Mul) || is_map(graph[weight.node], Op::Div)) {
    const Node& node = graph[weight.node];
    const bool is_swapped =
        is_map(node, Op::Mul) && same_for_all_terms(graph, {node.operands[0], weight.at}, axes);
    const auto factor = same_for_all_terms(graph, {node.operands[is_swapped ? 0 : 1], weight.at}, axes);
    if (!factor) return {};
    sum.factors.insert(sum.factors.begin(), {node.as<Map>().op, *factor});
    weight = behind_views(graph, {node.operands[is_swapped ? 1 : 0], weight.at});
  }
  const auto exponent = exponent_of(graph, graph[weight.node]);
  if (!exponent) return {};
  const std::vector<NodeId>& operands = exponent->first->operands;
  const auto shift = same_for_all_terms(graph, {operands[1], weight.at}, axes);
  if (!shift || !depends_on_max(graph, shift->node, operands[0])) return {};
  sum.rate = exponent->second;
  sum.scores = {operands[0], weight.at};
  sum.shift = *shift;
  return sum;
}

}  // namespace

std::optional<SoftmaxSum> match_softmax_sum(const Graph& graph, NodeId id) {
  const Node& sum = graph[id];
  if (!sum.is<Reduce>() || sum.as<Reduce>().reducer != Reducer::Sum || sum.dtype != DType::Float32) return {};
  const std::vector<int>& axes = sum.as<Reduce>().axes;
  const Node& term = graph[sum.operands[0]];
  const Indices own = axis_variables(term.shape);
  for (int side = 0; side < 2 && is_map(term, Op::Mul); ++side) {
    const TermSource rounded = behind_views(graph, {term.operands[side], own});
    if (!graph[rounded.node].is<Cast>()) continue;
    const DType type = graph[graph[rounded.node].operands[0]].dtype;
    if (type != DType::BFloat16 && type != DType::Float16) continue;
    if (auto product = match_softmax_weight(graph, behind_views(graph, rounded, type), axes)) {
      product->values = term.operands[1 - side];
      return product;
    }
  }
  return match_softmax_weight(graph, behind_views(graph, {sum.operands[0], own}), axes);
}

std::optional<OnlineReduction> match_online_reduction(const Graph& graph, NodeId id) {
  const Node& sum = graph[id];
  if (!sum.is<Reduce>() || sum.as<Reduce>().reducer != Reducer::Sum || !is_floating(sum.dtype)) return {};
  const std::vector<int>& axes = sum.as<Reduce>().axes;
  const Node& term = graph[sum.operands[0]];
  if (!is_map(term, Op::Mul)) return match_exponential(graph, term, axes);
  if (auto square = match_square(graph, term, axes)) return square;
  if (term.elements() / sum.elements() < kMinWeightedTerms) return {};
  if (auto weighted = match_exponential(graph, graph[term.operands[0]], axes, term.operands[1]))
    return weighted;
  return match_exponential(graph, graph[term.operands[1]], axes, term.operands[0]);
}

}  // namespace fusewright
