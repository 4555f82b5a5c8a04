#include "scheduler/domain/products.h"

#include <algorithm>
#include <array>

namespace fusewright {
namespace {

using AxisSet = std::vector<bool>;

void add_axes(AxisSet& set, const AxisSet& more) {
  for (size_t axis = 0; axis < set.size(); ++axis) set[axis] = set[axis] || more[axis];
}

void add_axes(AxisSet& set, const Index& index) {
  index.for_each_variable([&](const Atom& atom) {
    if (atom.variable < kDataVariable) set[atom.variable] = true;
  });
}

class ProductArrangement {
 public:
  ProductArrangement(Domain& domain, const LoopAxes& axes)
      : domain_(domain), axes_(axes), none_(axes.extents.size()), matrix_(none_), thin_(none_) {}

  Dimensions run() {
    const Root& largest = axes_.roots[axes_.largest];
    if (!domain_.graph[largest.node].is<Reduce>()) throw Refused("more is written than multiplied");
    terms_ = summed_axes(largest);
    for (const Root& root : axes_.roots) check_loop(root);
    find_products();
    return dimensions(linear_offset(largest.at, row_major_strides(domain_.graph[largest.body].shape)));
  }

 private:
  AxisSet summed_axes(const Root& root) const {
    AxisSet summed = none_;
    for (const int axis : domain_.graph[root.node].as<Reduce>().axes) add_axes(summed, root.at[axis]);
    return summed;
  }

  // A product loops over all axes, and a write over all but the terms.
  void check_loop(const Root& root) const {
    const Node& node = domain_.graph[root.node];
    AxisSet own = none_;
    for (const Index& index : root.at) add_axes(own, index);
    AxisSet wanted(none_.size(), true);
    if (!node.is<Reduce>()) (wanted = terms_).flip();
    const bool is_product = node.is<Reduce>() && summed_axes(root) == terms_;
    if (own != wanted || !(is_product || node.is<Store>() || node.is<Scatter>()))
      throw Refused("a kernel on tensor cores has only products and their elementwise consumers");
  }

  int64_t points(const AxisSet& set) const {
    int64_t count = 1;
    for (size_t axis = 0; axis < set.size(); ++axis) count *= set[axis] ? axes_.extents[axis] : 1;
    return count;
  }

  void find_products() {
    std::vector<AxisSet> varies(domain_.instructions.size(), none_);
    std::vector<bool> local(varies.size());
    for (InstructionId id = 0; id < length(varies); ++id) {
      const Instruction& value = domain_.instructions[id];
      add_axes(varies[id], value.index);
      for (const InstructionId operand : value.operands) add_axes(varies[id], varies[operand]);
      const bool has_local_operands = std::ranges::all_of(value.operands, [&](int k) { return local[k]; });
      local[id] = has_local_operands && is_local(value);
      if (value.kind == InstructionKind::Exchange) throw Refused("its threads exchange elements");
      if (value.kind != InstructionKind::Reduce) continue;
      const Node& node = domain_.graph[domain_.roots[value.root]];
      const std::optional<DType> type = factor_type(domain_.graph, node);
      if (!type || !value.sums_products || !has_local_operands)
        throw Refused("tensor cores multiply only 16-bit values that are computed elementwise");
      Product product{id, value.operands[1], value.operands[0], *type};
      // Under a fixed order the roles must not depend on the number of tokens.
      if (domain_.order == Order::Free && points(varies[product.thin]) > points(varies[product.matrix]))
        std::swap(product.matrix, product.thin);
      add_axes(matrix_, varies[product.matrix]);
      add_axes(thin_, varies[product.thin]);
      domain_.products.push_back(product);
    }
  }

  int dimension_of(int axis) const {
    if (terms_[axis]) return kTermDim;
    return matrix_[axis] == thin_[axis] ? kBatchDim : matrix_[axis] ? kRowDim : kColumnDim;
  }

  Dimensions dimensions(const Index& logical) const {
    constexpr DimSet kAll = dim_bit(kMaxDimensions) - 1;
    Dimensions result{.axes = Indices(none_.size())};
    for (int d = 0; d < kMaxDimensions; ++d) {
      std::vector<int> own;
      for (int axis = 0; axis < length(none_); ++axis) {
        if (dimension_of(axis) == d) own.push_back(axis);
      }
      append_dimension(result, own, axes_.extents, logical);
    }
    for (const Root& root : axes_.roots) {
      const bool sums = domain_.graph[root.node].is<Reduce>();
      result.loop_dims.push_back(sums ? kAll : kAll & ~dim_bit(kTermDim));
      result.reduced_dims.push_back(sums ? dim_bit(kTermDim) : 0);
    }
    return result;
  }

  Domain& domain_;
  const LoopAxes& axes_;
  AxisSet none_;
  AxisSet terms_;
  AxisSet matrix_;  // the axes along which some matrix varies
  AxisSet thin_;
};

}  // namespace

DType origin_type(const Graph& graph, NodeId id) {
  while (graph[id].is<View>() || graph[id].is<Gather>()) id = graph[id].operands[0];
  const Node& node = graph[id];
  const bool widens = node.is<Cast>() && is_narrow_float(graph[node.operands[0]].dtype);
  return widens ? graph[node.operands[0]].dtype : node.dtype;
}

bool is_local(const Instruction& value) {
  using enum InstructionKind;
  constexpr std::array kLocal = {Constant, Load, Position,    IsNegative,      CheckedIndex,
                                 Map,      Cast, Reinterpret, ScaledReciprocal};
  return std::ranges::count(kLocal, value.kind) > 0 || (value.kind == Parameter && value.limit == 0);
}

void append_dimension(Dimensions& dimensions, std::vector<int> axes, const Shape& extents,
                      const Index& logical) {
  std::ranges::sort(axes, std::greater{}, [&](int axis) { return logical.coefficient(axis); });
  Shape sizes;
  for (const int axis : axes) sizes.push_back(extents[axis]);
  const Indices digits = unflatten(Index::variable(length(dimensions.extents), element_count(sizes)), sizes);
  dimensions.extents.push_back(element_count(sizes));
  for (size_t k = 0; k < axes.size(); ++k) dimensions.axes[axes[k]] = digits[k];
}

std::optional<DType> factor_type(const Graph& graph, const Node& node) {
  if (!node.is<Reduce>() || node.as<Reduce>().reducer != Reducer::Sum || node.dtype != DType::Float32)
    return std::nullopt;
  const Node& terms = graph[node.operands[0]];
  if (!terms.is<Map>() || terms.as<Map>().op != Op::Mul) return std::nullopt;
  DType wider = origin_type(graph, terms.operands[0]);
  DType other = origin_type(graph, terms.operands[1]);
  if (size_of(wider) < size_of(other)) std::swap(wider, other);
  // Both 16-bit types hold every float8.
  const bool is_exact = size_of(wider) == 2 && (other == wider || size_of(other) == 1);
  return is_exact ? std::optional(wider) : std::nullopt;
}

Dimensions arrange_for_tensor_cores(Domain& domain, const LoopAxes& axes) {
  return ProductArrangement(domain, axes).run();
}

}  // namespace fusewright
