// A backward analysis finds how much of each node is sure to be computed. Gathers that are not fully covered
// get a separate check.
#include "ir/passes/index_checks.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <optional>

#include "ir/address.h"
#include "ir/rewrite.h"

namespace fusewright {
namespace {

using AxisSet = uint64_t;  // bit k stands for axis k

constexpr AxisSet axis_bit(int axis) { return AxisSet{1} << static_cast<unsigned>(axis); }

// How much of a node kernels are sure to compute.
struct Coverage {
  bool may_skip = false;  // perhaps none of it
  AxisSet partial = 0;    // the axes along which they may leave positions out

  bool is_better_than(const Coverage& other) const {
    return std::pair(may_skip, std::popcount(partial)) <
           std::pair(other.may_skip, std::popcount(other.partial));
  }
};

// Whether the index takes every value in [0, size) as the user's fully covered axes run through their ranges.
bool spans(const Index& index, int64_t size, int user_rank, AxisSet user_partial) {
  bool is_whole = true;
  index.for_each_variable([&](const Atom& atom) {
    is_whole = is_whole && atom.variable < user_rank && (user_partial & axis_bit(atom.variable)) == 0;
  });
  if (!is_whole || index.min() > 0 || index.max() < size - 1) return false;
  std::vector<Term> terms(index.terms().begin(), index.terms().end());
  std::ranges::sort(terms, {}, [](const Term& term) { return std::abs(term.coefficient); });
  int64_t reach = 1;
  for (const auto& [atom, coefficient] : terms) {
    if (std::abs(coefficient) > reach) return false;
    if (!atom.is_variable() && !spans(*atom.base, atom.base->max() + 1, user_rank, user_partial))
      return false;
    reach += std::abs(coefficient) * (atom.extent - 1);
  }
  return true;
}

// The coverage of a view's or a gather's source, given the coverage of the view or gather itself.
Coverage through(const Indices& source, const Shape& sizes, const Node& user, Coverage own) {
  Coverage result{.may_skip = own.may_skip};
  for (int axis = 0; axis < length(sizes); ++axis) {
    // Axes that share an atom, as in a diagonal, are each spanned, but not in every combination.
    const bool is_tied = sizes[axis] > 1 && std::ranges::any_of(source[axis].terms(), [&](const Term& term) {
                           const auto has_it = [&](const Index& other) {
                             return std::ranges::count(other.terms(), term.atom, &Term::atom) > 0;
                           };
                           return std::ranges::count_if(source, has_it) > 1;
                         });
    if (is_tied || !spans(source[axis], sizes[axis], user.rank(), own.partial))
      result.partial |= axis_bit(axis);
  }
  return result;
}

Coverage of_operand(const Graph& graph, NodeId id, int position, Coverage own) {
  const Node& node = graph[id];
  const Shape& sizes = graph[node.operands[position]].shape;
  if (node.is<View>()) return through(node.as<View>().source, sizes, node, own);
  if (node.is<Gather>() && position == 0) return through(node.as<Gather>().source, sizes, node, own);
  if (node.is<Concat>()) own.may_skip = own.may_skip || (own.partial & axis_bit(node.as<Concat>().axis)) != 0;
  const bool is_on_demand = node.is<Map>() || node.is<Cast>() || node.is<Concat>() || node.is<Gather>() ||
                            (node.is<Fold>() && position > 0);
  return is_on_demand ? own : Coverage{};
}

// For each node, the coverage by the user that reads the most of it.
std::vector<std::optional<Coverage>> find_coverage(const Graph& graph) {
  std::vector<std::optional<Coverage>> coverage(graph.size());
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    for (int k = 0; k < length(graph[id].operands); ++k) {
      const Coverage read = of_operand(graph, id, k, coverage[id].value_or(Coverage{}));
      std::optional<Coverage>& best = coverage[graph[id].operands[k]];
      if (!best || read.is_better_than(*best)) best = read;
    }
  }
  return coverage;
}

// The axes of the gather along which any of its index tensors may vary.
AxisSet axes_of_indices(const Graph& graph, const Node& gather) {
  AxisSet axes = 0;
  for (const NodeId id : std::span(gather.operands).subspan(1)) {
    const Node& index = graph[id];
    for (const Index& source : index.is<View>() ? index.as<View>().source : axis_variables(index.shape))
      source.for_each_variable([&](const Atom& atom) { axes |= axis_bit(atom.variable); });
  }
  return axes;
}

// For each node, whether it depends on data. Indices computed from positions alone, such as a pooling
// window's, come from Fusewright itself and need no check.
std::vector<bool> nodes_with_data(const Graph& graph) {
  std::vector<bool> has_data(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    has_data[id] = is_memory(graph, id) || graph[id].is<Input>() ||
                   std::ranges::any_of(graph[id].operands, [&](NodeId operand) { return has_data[operand]; });
  }
  return has_data;
}

// Gathers a zero through every distinct index, and stores the max of the zeros so that all are computed.
void add_check(Builder& b, const Node& gather, AxisSet varying) {
  std::vector<NodeId> indices(gather.operands.begin() + 1, gather.operands.end());
  for (NodeId& index : indices) {
    for (int axis = 0; axis < gather.rank(); ++axis) {
      if ((varying & axis_bit(axis)) == 0) index = b.slice(index, axis, 0, 1);
    }
  }
  const auto& how = gather.as<Gather>();
  const NodeId zeros = b.gather(b.constant({}, DType::Int32), indices, {{}, how.limits, how.failure});
  std::vector<int> axes(gather.rank());
  std::iota(axes.begin(), axes.end(), 0);
  b.store(b.reduce(Reducer::Max, zeros, axes), Shape(gather.rank(), 1));
}

}  // namespace

Graph with_complete_index_checks(Graph graph) {
  if (std::ranges::none_of(graph.nodes, &Node::is<Gather>)) return graph;
  const std::vector<std::optional<Coverage>> coverage = find_coverage(graph);
  const std::vector<bool> has_data = nodes_with_data(graph);
  std::vector<bool> needs_check(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!graph[id].is<Gather>()) continue;
    const Coverage read = coverage[id].value_or(Coverage{});
    const auto indices = std::span(graph[id].operands).subspan(1);
    needs_check[id] = (read.may_skip || (read.partial & axes_of_indices(graph, graph[id])) != 0) &&
                      std::ranges::any_of(indices, [&](NodeId index) { return has_data[index]; });
  }
  if (std::ranges::count(needs_check, true) == 0) return graph;
  return rewrite(graph, [&](Builder& builder, NodeId id, Node node, auto&) {
    if (needs_check[id]) add_check(builder, node, axes_of_indices(graph, graph[id]));
    return builder.add(std::move(node));
  });
}

}  // namespace fusewright
