#include "scheduler/passes/updates.h"

#include <algorithm>
#include <map>
#include <utility>

#include "ir/address.h"
#include "ir/rewrite.h"

namespace fusewright {
namespace {

constexpr int kMaxWrites = 64;    // of one input
constexpr int kMaxNesting = 32;   // of views, concatenations and scatters between two versions
constexpr int kMaxVisits = 4096;  // in the search from one node, which takes every path to a shared operand

// A new value for a part of the input. `target` maps the value's axes to the input's.
struct Write {
  NodeId value = 0;
  Indices target;
};

// A Concat or a Scatter that equals a *region*, some of the input's elements, but for some changes. `at` maps
// its axes to the input's.
struct Edit {
  NodeId node = 0;
  Indices at;
  std::vector<Write> writes;  // of a Concat
};

// How a region follows from a version of the input.
struct Derivation {
  NodeId version = 0;
  std::vector<Edit> edits;
};

// The view's position for each element of its operand, if it only permutes and reshapes.
std::optional<Indices> inverse_of(const Node& view, const Shape& operand_sizes) {
  const Shape strides = row_major_strides(operand_sizes);
  const Index offset = linear_offset(view.as<View>().source, strides);
  if (view.elements() != element_count(operand_sizes) || !offset.is_affine()) return std::nullopt;
  const Index position = linear_offset(axis_variables(operand_sizes), strides);
  Indices inverse(view.shape.size());
  for (const auto& [atom, coefficient] : offset.terms()) {
    if (coefficient < 0) return std::nullopt;
    inverse[atom.variable] = position / coefficient % atom.extent;
  }
  return offset.substitute(inverse) == position ? std::optional(inverse) : std::nullopt;
}

class VersionFinder {
 public:
  VersionFinder(const Graph& graph, NodeId input)
      : graph_(graph), input_(input), sizes_(graph[input].shape) {}

  // The edits that lead from the input to `last`, in the graph's order. None if it is no version.
  std::vector<Edit> edits_up_to(NodeId last) {
    for (NodeId id = input_ + 1; id <= last; ++id) {
      if (graph_[id].shape != sizes_) continue;
      visits_ = 0;
      if (auto found = derive(id, axis_variables(sizes_), 0)) versions_.emplace(id, std::move(*found));
    }
    std::vector<Edit> edits;
    for (NodeId id = last; versions_.contains(id); id = versions_[id].version)
      edits.insert(edits.end(), versions_[id].edits.begin(), versions_[id].edits.end());
    std::ranges::sort(edits, {}, &Edit::node);
    return edits;
  }

 private:
  bool is_version(NodeId id) const { return id == input_ || versions_.contains(id); }

  // Whether the node is the region `at` of some version, with edits.
  std::optional<Derivation> region(NodeId id, const Indices& at, int depth) {
    if (graph_[id].shape != sizes_ || !is_identity(at, sizes_)) return derive(id, at, depth + 1);
    return is_version(id) ? std::optional(Derivation{id}) : std::nullopt;
  }

  std::optional<Derivation> derive(NodeId id, const Indices& at, int depth) {
    const Node& node = graph_[id];
    if (depth > kMaxNesting || ++visits_ > kMaxVisits) return std::nullopt;
    if (node.is<Concat>()) return derive_concatenation(id, at, depth);
    if (node.is<View>()) {
      const NodeId operand = node.operands[0];
      if (is_version(operand) && node.as<View>().source == at) return Derivation{operand};
      if (!graph_[operand].is<Concat>() && !graph_[operand].is<Scatter>()) return std::nullopt;
      const std::optional<Indices> inverse = inverse_of(node, graph_[operand].shape);
      return inverse ? region(operand, substitute(at, *inverse), depth) : std::nullopt;
    }
    if (!node.is<Scatter>()) return std::nullopt;
    std::optional<Derivation> base = region(graph_[node.operands[0]].operands[0], at, depth);
    if (base) base->edits.push_back({id, at});
    return base;
  }

  // The largest operand that is a region decides the version. Operands that do not follow from it are writes.
  std::optional<Derivation> derive_concatenation(NodeId id, const Indices& at, int depth) {
    const int axis = graph_[id].as<Concat>().axis;
    std::vector<std::pair<Write, std::optional<Derivation>>> parts;
    std::optional<Derivation> whole;
    int64_t start = 0;
    int64_t largest = 0;
    for (const NodeId operand : graph_[id].operands) {
      const int64_t size = graph_[operand].shape[axis];
      Indices place = axis_variables(graph_[operand].shape);
      place[axis] = place[axis] + std::exchange(start, start + size);
      place = substitute(at, place);
      const auto& part = parts.emplace_back(Write{operand, place}, region(operand, place, depth)).second;
      if (part && size > largest) std::tie(whole, largest) = std::pair(Derivation{part->version}, size);
    }
    if (!whole) return std::nullopt;
    Edit own{id, at};
    for (auto& [write, part] : parts) {
      if (part && part->version == whole->version) {
        whole->edits.insert(whole->edits.end(), part->edits.begin(), part->edits.end());
      } else {
        own.writes.push_back(std::move(write));
      }
    }
    whole->edits.push_back(std::move(own));
    return whole;
  }

  const Graph& graph_;
  NodeId input_;
  Shape sizes_;
  std::map<NodeId, Derivation> versions_;
  int visits_ = 0;
};

class Updater {
 public:
  explicit Updater(const Graph& graph) : graph_(graph) {
    for (const Output& output : graph.outputs) note_memory(returned_, output.node);
    for (const Node& node : graph.nodes) {
      if (!node.is<Opaque>()) continue;
      for (const NodeId operand : node.operands) note_memory(passed_, operand);
    }
  }

  // Plans to replace the store by writes in place, if that is allowed and pays.
  void consider(NodeId store, NodeId input, double launch_bytes) {
    const NodeId value = graph_[store].operands[0];
    const bool may_be_version =
        graph_[value].is<Concat>() || graph_[value].is<Scatter>() || graph_[value].is<View>();
    if (!may_be_version || graph_[input].as<Input>().overlap_class >= 0) return;
    const std::vector<Edit> edits = VersionFinder(graph_, input).edits_up_to(value);
    // A node that lands in two places cannot be one region of the input.
    if (std::ranges::adjacent_find(edits, {}, &Edit::node) != edits.end()) return;
    int writes = 0;
    for (const Edit& edit : edits) {
      // An output must not become the input's memory, nor a call's operand memory that changes again.
      const bool escapes =
          returned_.contains(edit.node) || (passed_.contains(edit.node) && &edit != &edits.back());
      if (escapes || edits_.contains(edit.node)) return;
      writes += graph_[edit.node].is<Scatter>() ? 1 : length(edit.writes);
    }
    // The further launches must cost less than reading and writing the whole input.
    if (writes == 0 || writes > kMaxWrites ||
        (writes - 1) * launch_bytes >= 2 * static_cast<double>(graph_[input].bytes()))
      return;
    for (const Edit& edit : edits) edits_.emplace(edit.node, std::pair(input, edit));
    last_edits_.insert(edits.back().node);
    stores_.insert(store);
  }

  Graph run() && {
    if (stores_.empty()) return graph_;
    return without_dead_nodes(
        rewrite(graph_, [&](Builder& b, NodeId id, Node node, const std::vector<NodeId>& renamed) {
          if (stores_.contains(id) || is_needless_copy(b, id, node)) return node.operands[0];
          if (edits_.contains(id)) return apply(b, id, std::move(node), renamed);
          if (node.is<View>()) return b.view(node.operands[0], node.shape, node.as<View>().source);
          for (size_t k = 0; node.is<Opaque>() && k < node.operands.size(); ++k) {
            if (const std::optional<Address> old = address_of(graph_, graph_[id].operands[k]))
              node.operands[k] = b.with_strides(node.operands[k], old->strides);
          }
          return b.add(std::move(node));
        }));
  }

 private:
  void note_memory(std::set<NodeId>& memories, NodeId id) const {
    if (const std::optional<Address> address = address_of(graph_, id)) memories.insert(address->memory);
  }

  // Whether the node copies an updated input for a call, into the layout that the input has already.
  bool is_needless_copy(const Builder& b, NodeId id, const Node& node) const {
    const auto* store = std::get_if<Store>(&node.operation);
    if (store == nullptr || store->fresh || store->ends_kernel || returned_.contains(id)) return false;
    const std::optional<Address> address = address_of(b.graph(), node.operands[0]);
    return address && final_versions_.contains(address->memory) &&
           same_layout(node.shape, address->strides, store->strides);
  }

  NodeId apply(Builder& b, NodeId id, Node node, const std::vector<NodeId>& renamed) {
    const auto& [input, edit] = edits_.at(id);
    NodeId& memory = memories_.try_emplace(input, renamed[input]).first->second;
    const auto scatter = [&, owner = renamed[input]](Scatter how, std::vector<NodeId> operands) {
      // Memory cannot be its own update: a copy gives the segmenter a place to cut.
      for (NodeId& operand : std::span(operands).subspan(1)) {
        if (buffer_owner(b.graph(), operand) != owner) continue;
        const DType type = b.dtype(operand);
        operand = b.cast(b.map(Op::Copy, {b.cast(operand, compute_type(type))}), type);
      }
      operands[0] = memory;
      memory = b.add({std::move(how), node.dtype, b.shape(owner), std::move(operands)});
    };
    for (const Write& write : edit.writes) scatter({.target = write.target}, {memory, renamed[write.value]});
    if (node.is<Scatter>()) {
      Scatter how = node.as<Scatter>();
      how.target = substitute(edit.at, how.target);
      scatter(std::move(how), node.operands);
    }
    if (last_edits_.contains(id)) final_versions_.insert(memory);
    return b.view(memory, node.shape, edit.at);
  }

  // By ids of the old graph.
  const Graph& graph_;
  std::set<NodeId> returned_;
  std::set<NodeId> passed_;  // to a call
  std::set<NodeId> stores_;  // that are replaced
  std::set<NodeId> last_edits_;
  std::map<NodeId, std::pair<NodeId, Edit>> edits_;  // each with its input
  // Nodes of the new graph: each input's latest version so far, and the final ones.
  std::map<NodeId, NodeId> memories_;
  std::set<NodeId> final_versions_;
};

}  // namespace

Graph with_updates_in_place(const Graph& graph, double launch_bytes, const std::set<int>& excluded) {
  Updater updater(graph);
  for (NodeId id = 0; id < graph.size(); ++id) {
    const std::optional<int> position = overwritten_input(graph, id);
    if (position && !excluded.contains(*position))
      updater.consider(id, graph.inputs[*position], launch_bytes);
  }
  return std::move(updater).run();
}

}  // namespace fusewright
