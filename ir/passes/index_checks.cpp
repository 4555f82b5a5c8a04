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

// Of a gather or a scatter.
std::span<const NodeId> index_tensors(const Node& node) {
  return std::span(node.operands).subspan(node.is<Gather>() ? 1 : 2);
}

// The axes along which any of the node's index tensors may vary.
AxisSet axes_of_indices(const Graph& graph, const Node& node) {
  AxisSet axes = 0;
  for (const NodeId id : index_tensors(node)) {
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

// Gathers a zero through every distinct index. Gives the max of the zeros, for which all are computed.
NodeId check_of(Builder& b, const Node& node, AxisSet varying) {
  std::vector<NodeId> indices(index_tensors(node).begin(), index_tensors(node).end());
  std::vector<int> axes(b[indices[0]].rank());
  std::iota(axes.begin(), axes.end(), 0);
  for (NodeId& index : indices) {
    for (const int axis : axes) {
      if ((varying & axis_bit(axis)) == 0) index = b.slice(index, axis, 0, 1);
    }
  }
  const Shape& limits = node.is<Gather>() ? node.as<Gather>().limits : node.as<Scatter>().limits;
  const Gather how{{}, limits, std::string(failure_of(node))};
  return b.reduce(Reducer::Max, b.gather(b.constant({}, DType::Int32), indices, how), axes);
}

NodeId check_of_splits(Builder& b, const Node& segments) {
  const int64_t count = b.shape(segments.operands[0])[0];
  return b.reduce(Reducer::Max, b.row_extents(segments.operands[1], count, "segment_reduce").lengths, {0});
}

// The gathers and scatters that the user wrote have a message that names the operation.
bool takes_users_indices(const Node& node) {
  const std::string_view failure = failure_of(node);
  return node.is<Segments>() ||
         (!failure.empty() && failure != kIndexOutOfRange && !index_tensors(node).empty());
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
    const auto indices = index_tensors(graph[id]);
    needs_check[id] = (read.may_skip || (read.partial & axes_of_indices(graph, graph[id])) != 0) &&
                      std::ranges::any_of(indices, [&](NodeId index) { return has_data[index]; });
  }
  if (std::ranges::count(needs_check, true) == 0) return graph;
  return rewrite(graph, [&](Builder& builder, NodeId id, Node node, auto&) {
    if (needs_check[id])
      builder.store(check_of(builder, node, axes_of_indices(graph, graph[id])), Shape(node.rank(), 1));
    return builder.add(std::move(node));
  });
}

Graph with_checks_of_unused_indices(Graph graph) {
  const std::vector<bool> live = live_nodes(graph);
  std::vector<bool> needs_check(graph.size());
  const size_t output_count = graph.outputs.size();
  for (NodeId id = 0; id < graph.size(); ++id) {
    needs_check[id] = !live[id] && takes_users_indices(graph[id]);
    if (needs_check[id]) graph.outputs.push_back({id, {}});  // so that the rewrite visits it
  }
  if (graph.outputs.size() == output_count) return graph;
  Graph result = rewrite(graph, [&](Builder& builder, NodeId id, Node node, auto&) {
    if (needs_check[id]) {
      const NodeId check = node.is<Segments>() ? check_of_splits(builder, node)
                                               : check_of(builder, node, axes_of_indices(graph, graph[id]));
      const Shape ones = builder.shape(check);
      builder.add({Store{.strides = ones, .is_check = true}, builder.dtype(check), ones, {check}});
    }
    return builder.add(std::move(node));
  });
  result.outputs.resize(output_count);
  return without_dead_nodes(std::move(result));
}

}  // namespace fusewright
