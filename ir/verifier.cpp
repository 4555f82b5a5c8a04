// The invariants of each kind of node, and of a graph's inputs and outputs.
#include "ir/verifier.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "ir/address.h"
#include "ir/printer.h"
#include "ir/support/error.h"

namespace fusewright {
namespace {

bool is_one_of(Op op, std::initializer_list<Op> choices) {
  return std::ranges::find(choices, op) != choices.end();
}

// Checks one node, assuming that all earlier nodes are valid.
class NodeCheck {
 public:
  NodeCheck(const Graph& graph, NodeId id, const std::vector<int>& uses)
      : graph_(graph), id_(id), node_(graph[id]), uses_(uses) {}

  void run() const {
    require(std::ranges::all_of(node_.shape, [](int64_t size) { return size >= 0; }), "a size is negative");
    if (node_.dtype == DType::Object) {
      require(node_.is<Input>() || node_.is<Opaque>() || node_.is<Result>(), "only the host makes objects");
      require(node_.rank() == 0, "an object has rank 0");
    }
    for (const NodeId id : node_.operands) check_use(id);
    std::visit([this](const auto& operation) { this->check(operation); }, node_.operation);
  }

 private:
  void require(bool holds, std::string_view rule) const {
    if (!holds) ensure(false, "invalid node ", node_text(graph_, id_), ": ", rule);
  }
  const Node& operand(size_t position) const { return graph_[node_.operands[position]]; }
  void require_operands(size_t count) const {
    require(node_.operands.size() == count, "it has the wrong number of operands");
  }
  void require_type_of(const Node& other) const {
    require(node_.dtype == other.dtype, "its type differs from its operand's");
  }
  void require_shape_of(const Node& other) const {
    require(node_.shape == other.shape, "its shape differs from its operand's");
  }
  void require_axis(int axis) const { require(axis >= 0 && axis < node_.rank(), "an axis is out of range"); }
  void require_strides(const Shape& strides) const {
    require(length(strides) == node_.rank(), "it needs one stride for each axis");
  }
  void require_input(int position) const {
    require(position >= 0 && position < length(graph_.inputs), "the graph has no input at its position");
  }

  void check_use(NodeId id) const {
    require(id >= 0 && id < id_, "an operand does not come before it");
    const Node& used = graph_[id];
    require(!used.is<Store>() || !used.as<Store>().into, "it uses a store into an input");
    const bool has_results =
        used.is<Opaque>() || (used.is<Reduce>() && used.as<Reduce>().combiner().is_online());
    require(has_results == node_.is<Result>(),
            "results are picked from calls and reductions with two results, and only so");
    require(used.dtype != DType::Object || node_.is<Opaque>() || node_.is<Result>(),
            "only calls use objects");
  }

  // Only affine indices are checked for range. With digits, Index::max() may overestimate.
  void check_indices(const Indices& indices, const Shape& extents, const Shape& sizes) const {
    require(indices.size() == sizes.size(), "it needs one index for each axis");
    for (size_t axis = 0; axis < indices.size(); ++axis) {
      const Index& index = indices[axis];
      index.for_each_variable([&](const Atom& atom) {
        require(
            atom.variable >= 0 && atom.variable < length(extents) && atom.extent == extents[atom.variable],
            "a variable does not match its axis");
      });
      require(!index.is_affine() || element_count(extents) == 0 ||
                  (index.min() >= 0 && index.max() < sizes[axis]),
              "an index leaves its tensor");
    }
  }

  // The operands from `first` on are the index tensors of a gather or a scatter over `domain`.
  void check_lookup(const Indices& indices, const Shape& limits, size_t first, const Shape& domain) const {
    for (size_t k = first; k < node_.operands.size(); ++k) {
      require(operand(k).dtype == DType::Int64 && operand(k).shape == domain,
              "an index tensor has the wrong type or shape");
    }
    Shape extents = domain;
    extents.insert(extents.end(), limits.begin(), limits.end());
    check_indices(indices, extents, operand(0).shape);
  }

  void check(const Input& input) const {
    require_operands(0);
    require_input(input.position);
    require(graph_.inputs[input.position] == id_, "the graph lists another node at its position");
    require_strides(input.strides);
    require(input.alignment <= kMaxAlignment && std::has_single_bit(static_cast<unsigned>(input.alignment)),
            "its alignment is no small power of two");
    require(!input.by_value || node_.rank() == 0, "a by-value input has rank 0");
  }

  void check(const Constant& constant) const {
    require_operands(0);
    require(!is_narrow_float(node_.dtype), "a constant is no narrow float");
    require(constant.value.converted(node_.dtype) == constant.value, "its value is not of its type");
  }

  void check(const Iota& /*iota*/) const {
    require_operands(0);
    require(node_.dtype == DType::Int64 && node_.rank() == 1, "an iota is int64, of rank 1");
  }

  void check(const Map& map) const {
    require_operands(info(map.op).arity);
    const DType type = graph_[node_.operands.back()].dtype;
    require(accepts(map.op, type), "the operation does not take this type");
    require(node_.dtype == result_type(map.op, type), "the operation gives another type");
    for (size_t k = 0; k < node_.operands.size(); ++k) {
      require_shape_of(operand(k));
      require(operand(k).dtype == (map.op == Op::Where && k == 0 ? DType::Bool : type),
              "an operand has the wrong type");
    }
  }

  void check(const Cast& cast) const {
    require_operands(1);
    require_shape_of(operand(0));
    const DType from = operand(0).dtype;
    const DType to = node_.dtype;
    if (cast.reinterpret) {
      require(size_of(from) == size_of(to) && (size_of(to) >= 4 || storage_type(from) == storage_type(to)),
              "bits are kept between types of 4 or of 8 bytes, or with one storage type");
    } else if (is_narrow_float(from) || is_narrow_float(to)) {
      require(from == DType::Float32 || to == DType::Float32,
              "a narrow float is cast only to and from float32");
    }
  }

  void check(const View& view) const {
    require_operands(1);
    require_type_of(operand(0));
    check_indices(view.source, node_.shape, operand(0).shape);
  }

  void check(const Concat& concat) const {
    require(!node_.operands.empty(), "it has no pieces");
    require_axis(concat.axis);
    int64_t total = 0;
    for (const NodeId id : node_.operands) {
      require_type_of(graph_[id]);
      Shape sizes = graph_[id].shape;
      require(length(sizes) == node_.rank(), "a piece has another rank");
      total += std::exchange(sizes[concat.axis], node_.shape[concat.axis]);
      require(sizes == node_.shape, "a piece differs along another axis");
    }
    require(total == node_.shape[concat.axis], "its pieces do not add up to its size");
  }

  void check(const Gather& gather) const {
    require_operands(1 + gather.limits.size());
    require_type_of(operand(0));
    check_lookup(gather.source, gather.limits, 1, node_.shape);
  }

  void check(const Scatter& scatter) const {
    require_operands(2 + scatter.limits.size());
    const Node& base = operand(0);
    require(base.is<Store>() ? uses_[node_.operands[0]] == 1 : base.is<Input>() && !base.as<Input>().by_value,
            "its base is neither a store with no other use nor an input");
    require_shape_of(base);
    require_type_of(base);
    require_type_of(operand(1));
    require(scatter.combine == Op::Copy ||
                (is_one_of(scatter.combine, {Op::Add, Op::Mul, Op::Min, Op::Max}) &&
                 accepts(scatter.combine, node_.dtype) && size_of(node_.dtype) >= size_of(DType::Int32)),
            "it cannot combine this way");
    check_lookup(scatter.target, scatter.limits, 2, operand(1).shape);
  }

  void check(const Reduce& reduce) const {
    const Combiner& combiner = reduce.combiner();
    require_operands(combiner.operands);
    for (int k = 0; k < combiner.operands; ++k) {
      require_type_of(operand(k));
      require(operand(k).shape == operand(0).shape, "its operands differ in shape");
    }
    require(!is_narrow_float(node_.dtype), "a narrow float is not reduced");
    require(!combiner.is_online() || combiner.finds_position || is_floating(node_.dtype),
            "this reducer needs floats");
    require(std::ranges::adjacent_find(reduce.axes, std::greater_equal{}) == reduce.axes.end(),
            "its axes do not ascend");
    Shape sizes = operand(0).shape;
    require(length(sizes) == node_.rank(), "its rank differs from its operand's");
    for (const int axis : reduce.axes) {
      require_axis(axis);
      sizes[axis] = 1;
    }
    require(sizes == node_.shape, "its shape is not its operand's with the reduced axes at 1");
  }

  void check(const Scan& scan) const {
    const bool is_recurrence = scan.combine == Op::Fma;
    require_operands(is_recurrence ? 2 : 1);
    for (const NodeId id : node_.operands) {
      require_type_of(graph_[id]);
      require_shape_of(graph_[id]);
    }
    require_axis(scan.axis);
    require(is_one_of(scan.combine, {Op::Add, Op::Mul, Op::Min, Op::Max, Op::LogAddExp, Op::Fma}) &&
                accepts(scan.combine, node_.dtype),
            "it cannot combine this way");
    require(is_recurrence || !scan.reverse, "only a recurrence runs in reverse");
  }

  void require_prefix_along(int axis, int operands = 1) const {
    require_operands(operands);
    require_axis(axis);
    Shape sizes = operand(0).shape;
    require(length(sizes) == node_.rank() &&
                std::exchange(sizes[axis], node_.shape[axis]) >= node_.shape[axis] && sizes == node_.shape,
            "its shape is not its operand's, or that cut short along the axis");
  }

  void check(const ArgSort& sort) const {
    require_prefix_along(sort.axis);
    require(node_.dtype == DType::Int64, "positions are int64");
  }

  void check(const Sort& sort) const {
    const bool has_ranks = sort.kind == Sort::Kind::Rank;
    require_prefix_along(sort.axis, has_ranks ? 2 : 1);
    require(!has_ranks || (operand(1).dtype == DType::Int32 && operand(1).shape == operand(0).shape),
            "ranks are int32, in the shape of the keys");
    require(sort.kind != Sort::Kind::Running || node_.shape != operand(0).shape,
            "a running top-k keeps fewer keys than it reads");
    require_type_of(operand(0));
    require(node_.dtype == DType::Int32 || node_.dtype == DType::Int64, "keys are int32 or int64");
  }

  static bool counts(const Node& node) {
    return node.rank() == 1 && (node.dtype == DType::Int32 || node.dtype == DType::Int64);
  }

  void require_splits(const Node& splits) const {
    require(counts(splits) && splits.elements() > 0, "splits are int32 or int64, of rank 1 and not empty");
  }

  // For Segments and Fold, each of whose rows reduces a range of rows of the first operand.
  void require_rows_combine(Op combine) const {
    require_type_of(operand(0));
    require(node_.rank() == 2 && operand(0).rank() == 2 && node_.shape[1] == operand(0).shape[1],
            "it and its operand need rank 2 and the same columns");
    require(is_one_of(combine, {Op::Add, Op::Min, Op::Max}) && size_of(node_.dtype) >= 4,
            "it cannot combine this way");
  }

  void check(const Segments& segments) const {
    require_operands(2);
    require_rows_combine(segments.combine);
    require_splits(operand(1));
    const int64_t chunks = segments.chunk > 0 ? ceil_div(operand(0).shape[0], segments.chunk) : 0;
    require(node_.shape[0] == operand(1).elements() - 1 + chunks, "its rows do not match its splits");
  }

  void check(const RowSearch& search) const {
    require_operands(node_.operands.size() == 1 ? 1 : 3);
    require_splits(operand(0));
    require(counts(node_) && search.step > 0, "a search is int32 or int64, of rank 1, and steps up");
    for (size_t k = 1; k < node_.operands.size(); ++k) {
      require_type_of(operand(k));
      require_shape_of(operand(k));
    }
  }

  void check(const Fold& fold) const {
    require_operands(3);
    require_rows_combine(fold.combine);
    for (const size_t k : {1, 2}) {
      require(operand(k).dtype == DType::Int64, "a bound is int64");
      require_shape_of(operand(k));
    }
  }

  void check(const Random& /*random*/) const {
    require_operands(2);
    require(node_.dtype == DType::Int32, "random bits are int32");
    for (const NodeId id : node_.operands) {
      require(graph_[id].dtype == DType::Int64 && graph_[id].rank() == 0,
              "a seed or stream is int64, of rank 0");
    }
  }

  void check(const Opaque& /*opaque*/) const {
    require(node_.dtype == DType::Object, "a call is an object");
    for (const NodeId id : node_.operands) {
      require(address_of(graph_, id).has_value(), "an argument is not addressable");
    }
  }

  void check(const Result& result) const {
    require_operands(1);
    const Node& source = operand(0);
    require(result.position >= 0 && (source.is<Opaque>() || result.position < 2), "there is no such result");
    if (source.is<Opaque>()) return require_strides(result.strides);
    require_shape_of(source);
    const DType second = source.as<Reduce>().combiner().second_type(source.dtype);
    require(node_.dtype == (result.position == 1 ? second : source.dtype), "the reducer gives another type");
  }

  void check(const Store& store) const {
    require_operands(1);
    require_type_of(operand(0));
    require_shape_of(operand(0));
    require_strides(store.strides);
    require(!may_overlap_itself(node_.shape, store.strides), "its elements may share memory");
    if (!store.into) return;
    require_input(*store.into);
    const Node& target = graph_[graph_.inputs[*store.into]];
    require(!target.as<Input>().by_value && target.dtype == node_.dtype && target.shape == node_.shape &&
                target.as<Input>().strides == store.strides,
            "it does not fit the input that it overwrites");
  }

  const Graph& graph_;
  NodeId id_;
  const Node& node_;
  const std::vector<int>& uses_;
};

}  // namespace

void verify(const Graph& graph) {
  const auto exists = [&](NodeId id) { return id >= 0 && id < graph.size(); };
  for (int position = 0; position < length(graph.inputs); ++position) {
    const NodeId id = graph.inputs[position];
    ensure(exists(id) && graph[id].is<Input>() && graph[id].as<Input>().position == position, "input ",
           position, " is listed as %", id, ", which is not that input");
  }
  std::vector<int> uses(graph.size());
  for (const Node& node : graph.nodes) {
    for (const NodeId operand : node.operands) {
      if (exists(operand)) ++uses[operand];
    }
  }
  for (const Output& output : graph.outputs) {
    ensure(exists(output.node), "an output is %", output.node, ", which does not exist");
    ++uses[output.node];
  }
  for (NodeId id = 0; id < graph.size(); ++id) NodeCheck(graph, id, uses).run();
  for (const Output& output : graph.outputs) {
    ensure(address_of(graph, output.node).has_value(), "the output %", output.node, " is not addressable");
    ensure(length(output.strides) == graph[output.node].rank(), "the output %", output.node,
           " needs one stride for each axis");
  }
}

}  // namespace fusewright
