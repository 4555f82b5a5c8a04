#include "ir/passes/online_reductions.h"

namespace fusewright {
namespace {

// A node, and where it is read for each element of the value that is being reduced.
struct Reading {
  NodeId node = 0;
  Indices at;
};

bool is_map(const Node& node, Op op) { return node.is<Map>() && node.as<Map>().op == op; }

// Casts between float32 and `exact`, if given, are looked through as well.
Reading behind_views(const Graph& graph, Reading reading, std::optional<DType> exact = {}) {
  while (true) {
    const Node& node = graph[reading.node];
    if (node.is<View>()) {
      reading.at = substitute(node.as<View>().source, reading.at);
    } else if (!node.is<Cast>() || (node.dtype != exact && graph[node.operands[0]].dtype != exact)) {
      return reading;
    }
    reading.node = node.operands[0];
  }
}

// Whether each element of `value` reads the reduction of its own row.
bool reads_own_row(const Graph& graph, const Reading& reading, NodeId value, const Reduce& expected) {
  const Node& node = graph[reading.node];
  return node.is<Reduce>() && node.as<Reduce>() == expected && node.operands[0] == value &&
         is_identity(reading.at, node.shape);
}

bool is_max(const Graph& graph, const Reading& reading, NodeId value, const std::vector<int>& axes) {
  // The max of widened values loses nothing on its way through their narrow type.
  std::optional<DType> exact;
  if (graph[value].is<Cast>() && is_narrow_float(graph[graph[value].operands[0]].dtype)) {
    exact = graph[graph[value].operands[0]].dtype;
  }
  return reads_own_row(graph, behind_views(graph, reading, exact), value, {Reducer::Max, axes});
}

bool is_mean(const Graph& graph, const Reading& reading, NodeId value, const std::vector<int>& axes) {
  const Reading mean = behind_views(graph, reading);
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

std::optional<Pairing> find_pairing(const Graph& graph, NodeId id) {
  const Node& sum = graph[id];
  if (!sum.is<Reduce>() || sum.as<Reduce>().reducer != Reducer::Sum || !is_floating(sum.dtype)) return {};
  const Node& term = graph[sum.operands[0]];
  const bool is_square = is_map(term, Op::Mul) && term.operands[0] == term.operands[1];
  if (!is_square && !is_map(term, Op::Exp)) return {};
  const Node& deviation = graph[term.operands[0]];
  if (!is_map(deviation, Op::Sub)) return {};
  const NodeId value = deviation.operands[0];
  const Reading centre{deviation.operands[1], axis_variables(deviation.shape)};
  if (!(is_square ? is_mean : is_max)(graph, centre, value, sum.as<Reduce>().axes)) return {};
  return Pairing{is_square ? Reducer::SumSquares : Reducer::MaxSumExp, value};
}

}  // namespace fusewright
