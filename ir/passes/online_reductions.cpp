// The pattern matching, which looks through the views that broadcast a max or a mean back over its row.
#include "ir/passes/online_reductions.h"

namespace fusewright {
namespace {

// A node, and the index at which each element of the reduced value reads it.
struct Access {
  NodeId node = 0;
  Indices at;
};

bool is_map(const Node& node, Op op) { return node.is<Map>() && node.as<Map>().op == op; }

// Looks through views and, if `exact` is given, through casts between float32 and that type.
Access behind_views(const Graph& graph, Access access, std::optional<DType> exact = {}) {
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
bool reads_own_row(const Graph& graph, const Access& access, NodeId value, const Reduce& expected) {
  const Node& node = graph[access.node];
  return node.is<Reduce>() && node.as<Reduce>() == expected && node.operands[0] == value &&
         is_identity(access.at, node.shape);
}

bool is_max(const Graph& graph, const Access& access, NodeId value, const std::vector<int>& axes) {
  // If the values were widened from a narrow float, casting their max to that type and back is exact.
  std::optional<DType> exact;
  if (graph[value].is<Cast>() && is_narrow_float(graph[graph[value].operands[0]].dtype)) {
    exact = graph[graph[value].operands[0]].dtype;
  }
  return reads_own_row(graph, behind_views(graph, access, exact), value, {Reducer::Max, axes});
}

bool is_mean(const Graph& graph, const Access& access, NodeId value, const std::vector<int>& axes) {
  const Access mean = behind_views(graph, access);
  const Node& node = graph[mean.node];
  const bool divides = is_map(node, Op::Div);
  if (!(divides || is_map(node, Op::Mul)) || !graph[node.operands[1]].is<Constant>()) return false;
  double count = 1;
  for (const int axis : axes) count *= static_cast<double>(graph[value].shape[axis]);
  const Scalar factor = Scalar::real(divides ? count : 1 / count).converted(node.dtype);
  return graph[node.operands[1]].as<Constant>().value == factor &&
         reads_own_row(graph, behind_views(graph, {node.operands[0], mean.at}), value, {Reducer::Sum, axes});
}

}  // namespace

std::optional<OnlineReduction> match_online_reduction(const Graph& graph, NodeId id) {
  const Node& sum = graph[id];
  if (!sum.is<Reduce>() || sum.as<Reduce>().reducer != Reducer::Sum || !is_floating(sum.dtype)) return {};
  const Node& term = graph[sum.operands[0]];
  const bool is_square = is_map(term, Op::Mul) && term.operands[0] == term.operands[1];
  if (!is_square && !is_map(term, Op::Exp)) return {};
  const Node& deviation = graph[term.operands[0]];
  if (!is_map(deviation, Op::Sub)) return {};
  const NodeId value = deviation.operands[0];
  const Access centre{deviation.operands[1], axis_variables(deviation.shape)};
  if (!(is_square ? is_mean : is_max)(graph, centre, value, sum.as<Reduce>().axes)) return {};
  return OnlineReduction{is_square ? Reducer::SumSquares : Reducer::MaxSumExp, value};
}

}  // namespace fusewright
