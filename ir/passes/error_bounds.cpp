// Propagates Rounding from operands to users, in one forward sweep.
#include "ir/passes/error_bounds.h"

#include <algorithm>

namespace fusewright {
namespace {

DType coarser(DType a, DType b) {
  return is_floating(b) && info(b).fraction_bits < info(a).fraction_bits ? b : a;
}

// An opaque call, such as a matmul, might sum along any axis of its operands.
int64_t longest_axis(const Graph& graph, const Node& call) {
  int64_t longest = 1;
  for (const NodeId operand : call.operands) {
    for (const int64_t size : graph[operand].shape) longest = std::max(longest, size);
  }
  return longest;
}

int64_t combined_elements(const Graph& graph, const Node& node) {
  if (node.is<Opaque>()) return longest_axis(graph, node);
  if (node.is<Scan>()) return node.shape[node.as<Scan>().axis];
  if (node.is<Segments>()) return std::max<int64_t>(graph[node.operands[0]].shape[0], 1);
  if (node.is<Scatter>()) return graph[node.operands[1]].elements();
  return node.is<Reduce>() ? graph[node.operands[0]].elements() / node.elements() : 1;
}

bool multiplies(const Node& node) {
  if (node.is<Scan>()) return node.as<Scan>().combine == Op::Mul;
  if (node.is<Scatter>()) return node.as<Scatter>().combine == Op::Mul;
  return node.is<Reduce>() && node.as<Reduce>().reducer == Reducer::Prod;
}

}  // namespace

std::vector<Rounding> result_rounding(const Graph& graph) {
  std::vector<Rounding> roundings(graph.nodes.size());
  // Unlike `coarsest`, this includes a final cast whose result nothing has computed with yet.
  std::vector<DType> rounded_to(graph.nodes.size(), DType::Float64);
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    Rounding& own = roundings[id];
    own.longest_reduction = combined_elements(graph, node);
    if (multiplies(node)) own.longest_product = own.longest_reduction;
    for (const NodeId operand : node.operands) {
      own.coarsest = coarser(own.coarsest, roundings[operand].coarsest);
      own.longest_reduction = std::max(own.longest_reduction, roundings[operand].longest_reduction);
      own.longest_product = std::max(own.longest_product, roundings[operand].longest_product);
      rounded_to[id] = coarser(rounded_to[id], rounded_to[operand]);
    }
    const bool computes = node.is<Map>() || node.is<Reduce>() || node.is<Scan>() || node.is<Segments>() ||
                          node.is<Scatter>() || node.is<Result>();
    if (computes || node.is<Cast>()) rounded_to[id] = coarser(rounded_to[id], node.dtype);
    const bool widens = node.is<Cast>() && size_of(node.dtype) > size_of(graph[node.operands[0]].dtype);
    if (computes || widens) own.coarsest = rounded_to[id];
  }
  std::vector<Rounding> results;
  results.reserve(graph.outputs.size());
  for (const Output& output : graph.outputs) results.push_back(roundings[output.node]);
  return results;
}

}  // namespace fusewright
