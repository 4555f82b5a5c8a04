#include "scheduler/domain/axes.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "ir/passes/chains.h"
#include "ir/sorts.h"
#include "scheduler/domain/windows.h"

namespace fusewright {
namespace {

using RootSet = uint64_t;
constexpr int kMaxRoots = 64;
// Propagation only guides the choice of axes, so it may stop at a node that is read at many indices.
constexpr int kMaxIndicesPerNode = 4;

RootSet root_bit(int root) { return RootSet{1} << static_cast<unsigned>(root); }

// Loop variables that can be split in two or unified. Either gives the old variable a definition in terms of
// others; the leaves, which have none, become the loop axes.
class LoopVariables {
 public:
  Index fresh(int64_t extent, RootSet roots) {
    if (extent == 1) return 0;
    variables_.push_back({extent, roots, {}});
    return Index::variable(length(variables_) - 1, extent);
  }

  bool is_resolved(const Index& index) const {
    return std::ranges::all_of(index.terms(), [&](const Term& term) {
      return term.atom.is_variable() && (!is_loop_term(term) || is_leaf(term.atom.variable));
    });
  }

  // Rewrites the index in terms of leaves.
  Index resolve(const Index& index) const {
    if (is_resolved(index)) return index;
    return index.substitute([&](const Atom& atom) {
      if (atom.variable >= kDataVariable) return Index::of(atom);
      const std::optional<Index>& definition = variables_[atom.variable].definition;
      return definition ? resolve(*definition) : Index::of(atom);
    });
  }

  // Splits variables to remove the index's div and mod terms, as far as the extents divide.
  Index without_div_mod(Index index) {
    if (index.is_affine()) return index;
    do {
      index = resolve(index);
    } while (split_a_div_mod(index));
    return index;
  }

  // Takes two row-major offsets into one tensor, and unifies the variables that have equal strides in them.
  void unify(const Index& first, const Index& second) {
    while (unify_once(resolve(first), resolve(second))) {
    }
  }

  // Makes the variable `part` run over all of the longer index `whole`, if it is a variable. Returns the
  // roots that now loop too far.
  RootSet extend(const Index& part, const Index& whole) {
    const Index own = resolve(part);
    if (own.terms().size() != 1 || !is_loop_term(own.terms()[0]) || own != Index::of(own.terms()[0].atom))
      return 0;
    const int id = own.terms()[0].atom.variable;
    const Index longer = resolve(whole);
    const auto is_free = [&](const Term& term) { return may_unite(id, term.atom.variable); };
    // It may already run over the longer row of another top-k.
    if (longer.max() < own.max() || !std::ranges::all_of(longer.terms(), is_free)) return 0;
    for (const Term& term : longer.terms()) variables_[term.atom.variable].roots |= variables_[id].roots;
    variables_[id].definition = longer;
    return variables_[id].roots;
  }

  // The roots that loop over the variable.
  RootSet roots_of(const Atom& variable) const { return variables_[variable.variable].roots; }

  // Unifies each variable that `root` lacks with one of its own. No data links them, so any pairing is
  // correct, and extents decide. Only variables of `peers`, the roots with equally large loops, may be split
  // to fit. With `may_differ`, a variable that has no partner stays an axis of its own.
  void match_remaining(int root, RootSet peers, bool may_differ) {
    for (int unmatched = 0; unmatched < length(variables_); ++unmatched) {
      if (!is_leaf(unmatched) || (variables_[unmatched].roots & root_bit(root)) != 0) continue;
      const int partner = best_partner(unmatched, root, (variables_[unmatched].roots & peers) != 0);
      if (partner < 0 && may_differ) continue;
      if (partner < 0) throw Refused("they loop over different axes, and neither loop contains the other");
      const int64_t common = std::gcd(variables_[unmatched].extent, variables_[partner].extent);
      const int inner = split_off_inner(unmatched, common);
      unite(inner, split_off_inner(partner, common));
    }
  }

  // Numbers the leaves from 0, and returns their extents.
  Shape renumber() {
    Shape extents;
    for (int id = 0; id < length(variables_); ++id) {
      numbers_.push_back(Index::variable(length(extents), variables_[id].extent));
      if (is_leaf(id)) extents.push_back(variables_[id].extent);
    }
    return extents;
  }

  Index renumbered(const Index& index) const { return resolve(index).substitute(numbers_); }

 private:
  struct LoopVariable {
    int64_t extent = 1;
    RootSet roots = 0;  // the roots that loop over it
    std::optional<Index> definition;
  };

  bool is_leaf(int id) const { return !variables_[id].definition; }

  static bool is_loop_term(const Term& term) {
    return term.atom.is_variable() && term.atom.variable < kDataVariable;
  }

  // Splits a variable into outer * extent + inner, and returns the inner one.
  int split_off_inner(int id, int64_t extent) {
    const LoopVariable whole = variables_[id];
    if (whole.extent == extent) return id;
    const Index outer = fresh(whole.extent / extent, whole.roots);
    const Index inner = fresh(extent, whole.roots);
    variables_[id].definition = outer * extent + inner;
    return length(variables_) - 1;
  }

  // Splits the term's variable so that its outer part has the stride `boundary`, if that divides evenly.
  bool split_at(const Term& term, int64_t boundary) {
    const int64_t stride = std::abs(term.coefficient);
    if (!is_loop_term(term) || boundary <= stride || boundary % stride != 0) return false;
    const int64_t inner = boundary / stride;
    if (inner >= term.atom.extent || term.atom.extent % inner != 0) return false;
    split_off_inner(term.atom.variable, inner);
    return true;
  }

  bool split_a_div_mod(const Index& index) {
    for (const auto& [digit, coefficient] : index.terms()) {
      if (digit.is_variable()) continue;
      if (split_a_div_mod(*digit.base)) return true;
      for (const Term& term : digit.base->terms()) {
        if (split_at(term, digit.divisor) || split_at(term, digit.divisor * digit.modulus)) return true;
      }
    }
    return false;
  }

  // Two variables of one root are different axes of its loop, and must stay apart.
  bool may_unite(int first, int second) const {
    return (variables_[first].roots & variables_[second].roots) == 0;
  }

  void unite(int from, int to) {
    variables_[to].roots |= variables_[from].roots;
    variables_[from].definition = Index::variable(to, variables_[to].extent);
  }

  bool unify_terms(const Term& first, const Term& second) {
    if (!is_loop_term(first) || !is_loop_term(second)) return false;
    if (first.coefficient < 0 || second.coefficient < 0) return false;
    if (!may_unite(first.atom.variable, second.atom.variable)) return false;
    if (first.coefficient == second.coefficient && first.atom.extent == second.atom.extent) {
      unite(second.atom.variable, first.atom.variable);
      return true;
    }
    return split_at(first, second.coefficient) || split_at(first, second.coefficient * second.atom.extent) ||
           split_at(second, first.coefficient) || split_at(second, first.coefficient * first.atom.extent);
  }

  bool unify_once(const Index& first, const Index& second) {
    for (const Term& mine : first.terms()) {
      for (const Term& theirs : second.terms()) {
        if (unify_terms(mine, theirs)) return true;
      }
    }
    return false;
  }

  // A variable of `root` with the same extent, or else the one with the largest common factor; or -1.
  int best_partner(int unmatched, int root, bool may_split) const {
    int best = -1;
    int64_t best_score = 1;
    for (int id = 0; id < length(variables_); ++id) {
      if (!is_leaf(id) || (variables_[id].roots & root_bit(root)) == 0 || !may_unite(unmatched, id)) continue;
      if (variables_[id].extent == variables_[unmatched].extent) return id;
      const int64_t common = std::gcd(variables_[id].extent, variables_[unmatched].extent);
      if (may_split && common > best_score) std::tie(best, best_score) = std::pair(id, common);
    }
    return best;
  }

  std::vector<LoopVariable> variables_;
  Indices numbers_;
};

std::vector<Root> list_roots(const Graph& graph, bool splits_concat_stores) {
  std::vector<Root> roots;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (is_unrolled_sum(graph, id)) continue;
    if (node.is<Scatter>()) {
      roots.push_back({id, node.operands[1]});
    } else if (node.is<Store>() && splits_concat_stores && graph[node.operands[0]].is<Concat>()) {
      const Node& concat = graph[node.operands[0]];
      int64_t start = 0;
      for (const NodeId operand : concat.operands) {
        roots.push_back({id, operand, start});
        start += graph[operand].shape[concat.as<Concat>().axis];
      }
    } else if (node.is<Store>() && graph[node.operands[0]].is<Segments>()) {
      continue;  // a segmented reduction writes its own results
    } else if (node.is<Store>() || node.is<Reduce>() || node.is<Scan>() || node.is<Sort>() ||
               node.is<Segments>()) {
      roots.push_back({id, node.operands[0]});
    }
  }
  if (length(roots) > kMaxRoots) throw Refused("one kernel would have too many results");
  return roots;
}

// One thread stores all the keys of a running top-k's row, so that store has no loop along them.
Shape loop_sizes(const Graph& graph, const Root& root) {
  const Node& body = graph[root.body];
  Shape sizes = body.shape;
  if (graph[root.node].is<Store>() && is_running_top_k(body)) sizes[body.as<Sort>().axis] = 1;
  return sizes;
}

// Whether some reduction has a pairwise result. Storing that is so expensive that its kernel may have roots
// whose loops do not contain one another, although some threads then idle.
bool is_pairwise(const Graph& graph) {
  int64_t largest = 1;
  for (const NodeId id : graph.inputs) largest = std::max(largest, graph[id].elements());
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    return node.is<Reduce>() && node.elements() / kMinPairwiseRatio >= largest;
  });
}

// A variable that takes only the first values of an index.
struct Prefix {
  Atom part;
  Index whole;  // takes each value from 0 to its max once
};

// If the difference of two offsets is a multiple of `whole - part`.
std::optional<Prefix> as_prefix(const Index& difference) {
  if (!difference.is_affine() || difference.constant() != 0) return {};
  std::vector<Term> terms(difference.terms().begin(), difference.terms().end());
  std::ranges::sort(terms, {}, &Term::coefficient);
  const auto is_data = [](const Term& term) { return term.atom.variable >= kDataVariable; };
  if (terms.size() < 2 || terms[0].coefficient > 0 || std::ranges::any_of(terms, is_data)) return {};
  Prefix prefix{terms[0].atom};
  for (const Term& term : std::span(terms).subspan(1)) {
    const int64_t covered = prefix.whole.max() + 1;
    if (term.coefficient != -terms[0].coefficient * covered) return {};
    prefix.whole = prefix.whole + Index::of(term.atom) * covered;
  }
  return prefix;
}

// Propagates each root's index towards the inputs, and records where two roots reach the same node.
class IndexPropagation {
 public:
  IndexPropagation(const Graph& graph, LoopVariables& variables)
      : graph_(graph), variables_(variables), seen_(graph.size()) {}

  void follow(const Root& root, int number) {
    root_ = number;
    visit(root.body, root.at);
    const Node& node = graph_[root.node];
    if (node.is<Scatter>()) {
      for (size_t k = 2; k < node.operands.size(); ++k) visit(node.operands[k], root.at);
    } else if (!node.is<Store>()) {
      if (!node.is<Segments>()) visit(node.operands.back(), root.at);
      seen_[root.node] = {number, {position(root.node, root.at)}};
    }
  }

  // Earlier unifications win. Readers of a reduction must agree with it, so they come first; for other
  // tensors agreement only saves loads, so the largest come first.
  void unify_all() {
    std::ranges::stable_sort(meetings_, std::greater{}, [&](const Meeting& meeting) {
      const Node& node = graph_[meeting.node];
      return std::pair(node.is<Reduce>() || node.is<Scan>() || node.is<Sort>(), node.elements());
    });
    for (const Meeting& meeting : meetings_)
      variables_.unify(seen_[meeting.node].positions[0], meeting.position);
  }

  // The threads that hold the first sorted keys also compute what follows from them.
  void extend_past_sorts(std::vector<Root>& roots) {
    for (const Meeting& meeting : meetings_) {
      const std::optional<int> axis = shortened_axis(meeting.node);
      if (!axis) continue;
      const Index whole = roots[seen_[meeting.node].root].at[*axis];
      const int64_t count = variables_.resolve(meeting.along).max() + 1;
      add_bound(roots, variables_.extend(meeting.along, whole), whole - count);
    }
  }

  // A store of the first results of a scan, as of one in padded chunks, runs over the whole scan.
  void extend_past_scans(std::vector<Root>& roots) {
    RootSet stores = 0;
    for (int number = 0; number < length(roots); ++number)
      stores |= graph_[roots[number].node].is<Store>() ? root_bit(number) : 0;
    for (const Meeting& meeting : meetings_) {
      if (!graph_[meeting.node].is<Scan>()) continue;
      const Index scanned = variables_.resolve(seen_[meeting.node].positions[0]);
      const std::optional<Prefix> prefix = as_prefix(scanned - variables_.resolve(meeting.position));
      if (!prefix || (variables_.roots_of(prefix->part) & ~stores) != 0) continue;
      add_bound(roots, variables_.extend(Index::of(prefix->part), prefix->whole),
                prefix->whole - prefix->part.extent);
    }
  }

 private:
  static void add_bound(std::vector<Root>& roots, RootSet bounded, const Index& bound) {
    for (int number = 0; number < length(roots); ++number) {
      if ((bounded & root_bit(number)) != 0) roots[number].bounds.push_back(bound);
    }
  }

  struct Seen {
    int root = -1;      // the first to reach the node
    Indices positions;  // row-major offsets at which that root reads it
  };
  struct Meeting {
    NodeId node = 0;
    Index position;
    Index along;  // the shortened axis, which `position` leaves out
  };

  // Of a sort that gives only its first keys.
  std::optional<int> shortened_axis(NodeId id) const {
    const Node& node = graph_[id];
    const bool is_short = node.is<Sort>() && node.shape != graph_[node.operands[0]].shape;
    return is_short ? std::optional(node.as<Sort>().axis) : std::nullopt;
  }

  Index position(NodeId id, const Indices& at) const {
    Shape strides = row_major_strides(graph_[id].shape);
    for (size_t axis = 0; axis < strides.size(); ++axis) {
      if (graph_[id].shape[axis] == 1) strides[axis] = 0;
    }
    if (const std::optional<int> axis = shortened_axis(id)) strides[*axis] = 0;
    return linear_offset(at, strides);
  }

  Indices through(const Indices& source, const Indices& at) {
    Indices result = substitute(source, at);
    for (Index& index : result) index = variables_.without_div_mod(index);
    return result;
  }

  // The segmenter caps a kernel's nodes, and with them the depth of this recursion.
  void visit(NodeId id, const Indices& at) {
    const Node& node = graph_[id];
    if (node.is<Constant>() || node.is<Iota>() || node.is<Random>() || node.elements() == 1) return;
    const auto is_resolved = [&](const Index& index) { return variables_.is_resolved(index); };
    if (std::ranges::all_of(at, is_resolved)) return meet(id, at);
    Indices resolved = at;
    for (Index& index : resolved) index = variables_.resolve(index);
    meet(id, resolved);
  }

  void meet(NodeId id, const Indices& at) {
    Seen& seen = seen_[id];
    const Index here = position(id, at);
    if (seen.root >= 0 && seen.root != root_) {
      const std::optional<int> axis = shortened_axis(id);
      meetings_.push_back({id, here, axis ? at[*axis] : 0});
      return;
    }
    if (length(seen.positions) >= kMaxIndicesPerNode || std::ranges::count(seen.positions, here) > 0) return;
    seen.root = root_;
    seen.positions.push_back(here);
    visit_operands(graph_[id], at);
  }

  void visit_operands(const Node& node, const Indices& at) {
    if (node.is<View>()) {
      visit(node.operands[0], through(node.as<View>().source, at));
    } else if (node.is<Gather>()) {
      for (size_t k = 1; k < node.operands.size(); ++k) visit(node.operands[k], at);
      Indices extended = at;
      for (const Index& data : axis_variables(node.as<Gather>().limits, kDataVariable))
        extended.push_back(data);
      visit(node.operands[0], through(node.as<Gather>().source, extended));
    } else if (node.is<Concat>()) {
      const int axis = node.as<Concat>().axis;
      Indices inside = at;
      for (const NodeId operand : node.operands) {
        visit(operand, inside);
        inside[axis] = inside[axis] - graph_[operand].shape[axis];
      }
    } else {
      for (const NodeId operand : node.operands) {
        if (operand != table_of(node)) visit(operand, at);
      }
    }
  }

  const Graph& graph_;
  LoopVariables& variables_;
  std::vector<Seen> seen_;
  std::vector<Meeting> meetings_;
  int root_ = 0;
};

}  // namespace

LoopAxes find_loop_axes(const Graph& graph, bool splits_concat_stores, Processor processor) {
  LoopAxes axes{.roots = list_roots(graph, splits_concat_stores)};
  LoopVariables variables;
  IndexPropagation propagation(graph, variables);
  for (int number = 0; number < length(axes.roots); ++number) {
    Root& root = axes.roots[number];
    for (const int64_t size : loop_sizes(graph, root))
      root.at.push_back(variables.fresh(size, root_bit(number)));
    propagation.follow(root, number);
    if (graph[root.body].elements() > graph[axes.roots[axes.largest].body].elements()) axes.largest = number;
  }
  propagation.unify_all();
  propagation.extend_past_sorts(axes.roots);
  if (processor == Processor::Gpu) propagation.extend_past_scans(axes.roots);
  RootSet peers = 0;
  for (int number = 0; number < length(axes.roots); ++number) {
    if (graph[axes.roots[number].body].elements() == graph[axes.roots[axes.largest].body].elements())
      peers |= root_bit(number);
  }
  variables.match_remaining(axes.largest, peers, is_pairwise(graph) || has_online_product(graph));
  axes.extents = variables.renumber();
  for (Root& root : axes.roots) {
    for (Index& index : root.at) index = variables.renumbered(index);
    for (Index& index : root.bounds) index = variables.renumbered(index);
  }
  return axes;
}

}  // namespace fusewright
