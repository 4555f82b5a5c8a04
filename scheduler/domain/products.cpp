#include "scheduler/domain/products.h"

#include <algorithm>
#include <array>
#include <utility>

namespace fusewright {
namespace {

using AxisSet = std::vector<bool>;

constexpr const char* kOtherLoop =
    "a kernel on tensor cores has only products, reductions of their thin operand, and elementwise consumers";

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
      : domain_(domain),
        axes_(axes),
        none_(axes.extents.size()),
        matrix_(none_),
        thin_(none_),
        exchanged_(none_) {}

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

  AxisSet looped_axes(const Root& root) const {
    AxisSet looped = none_;
    for (const Index& index : root.at) add_axes(looped, index);
    return looped;
  }

  // Every reduction is over the terms, and no write loops over any of them.
  void check_loop(const Root& root) const {
    const Node& node = domain_.graph[root.node];
    AxisSet with_terms = looped_axes(root);
    add_axes(with_terms, terms_);
    const bool writes_results = (node.is<Store>() || node.is<Scatter>()) &&
                                points(with_terms) == points(looped_axes(root)) * points(terms_);
    if (node.is<Reduce>() ? summed_axes(root) != terms_ : !writes_results) throw Refused(kOtherLoop);
  }

  int64_t points(const AxisSet& set) const {
    int64_t count = 1;
    for (size_t axis = 0; axis < set.size(); ++axis) count *= set[axis] ? axes_.extents[axis] : 1;
    return count;
  }

  // What is known about an instruction's value.
  struct Facts {
    AxisSet varies;
    bool is_local = false;  // one element can be computed from loads and statistics
    bool uses_statistic = false;
  };

  void find_products() {
    for (InstructionId id = 0; id < length(domain_.instructions); ++id) {
      Instruction& value = domain_.instructions[id];
      // An online reduction takes two passes here, so its count is the final one.
      if (value.kind == InstructionKind::Count && !value.partial)
        value = {.dtype = value.dtype, .constant = value.constant, .from_sizes = true};
      Facts own{none_, true};
      add_axes(own.varies, value.index);
      for (const InstructionId operand : value.operands) {
        add_axes(own.varies, facts_[operand].varies);
        own.is_local &= facts_[operand].is_local;
        own.uses_statistic |= facts_[operand].uses_statistic;
      }
      if (value.kind == InstructionKind::Exchange) add_axes(exchanged_, value.index);
      if (value.kind != InstructionKind::Reduce) {
        // A fragment's loads are issued before the statistics are known.
        own.is_local &= is_local(value) && !(value.kind == InstructionKind::Load && own.uses_statistic);
      } else if (std::ranges::count(looped_axes(axes_.roots[value.root]), false) == 0) {
        add_product(id, std::exchange(own.is_local, false));
      } else {
        check_statistic(value, own);
        own.uses_statistic = true;
      }
      facts_.push_back(std::move(own));
    }
  }

  void add_product(InstructionId id, bool has_local_operands) {
    const Instruction& value = domain_.instructions[id];
    const std::optional<DType> type = factor_type(domain_.graph, domain_.graph[domain_.roots[value.root]]);
    if (!type || !value.sums_products || !has_local_operands)
      throw Refused("tensor cores multiply only 16-bit values that are computed elementwise");
    Product product{id, value.operands[1], value.operands[0], *type};
    // Under a fixed order the roles must not depend on the number of tokens.
    if (domain_.order == Order::Free &&
        points(facts_[product.thin].varies) > points(facts_[product.matrix].varies))
      std::swap(product.matrix, product.thin);
    if (facts_[product.matrix].uses_statistic) throw Refused(kOtherLoop);
    add_axes(matrix_, facts_[product.matrix].varies);
    add_axes(thin_, facts_[product.thin].varies);
    domain_.products.push_back(product);
  }

  void check_statistic(const Instruction& value, const Facts& facts) const {
    if (value.dtype != DType::Float32 || value.partial || value.guard != kNoInstruction || !facts.is_local)
      throw Refused(kOtherLoop);
    if (domain_.order == Order::Fixed)
      throw Refused("batch invariance lets a kernel on tensor cores sum only its products");
  }

  int dimension_of(int axis) const {
    if (terms_[axis]) return kTermDim;
    return matrix_[axis] == thin_[axis] ? kBatchDim : matrix_[axis] ? kRowDim : kColumnDim;
  }

  // A root has all the axes of a dimension, or none. It counts as looping over a dimension with no axes.
  DimSet looped_dims(const Root& root) const {
    const AxisSet looped = looped_axes(root);
    DimSet present = 0;
    DimSet absent = 0;
    for (int axis = 0; axis < length(looped); ++axis)
      (looped[axis] ? present : absent) |= dim_bit(dimension_of(axis));
    const bool lacks_axes = domain_.graph[root.node].is<Reduce>() && absent != 0;
    if ((present & absent) != 0 || (lacks_axes && !contains(absent, kRowDim))) throw Refused(kOtherLoop);
    return (dim_bit(kMaxDimensions) - 1) & ~absent;
  }

  // The axes of a dimension are in logical order, but those of exchanges are innermost. Partners, such as the
  // two halves of a rotary embedding, are then in adjacent lanes.
  Dimensions dimensions(const Index& logical) const {
    Index order;
    for (int axis = 0; axis < length(none_); ++axis) {
      if (!exchanged_[axis])
        order = order + Index::variable(axis, axes_.extents[axis]) * logical.coefficient(axis);
    }
    Dimensions result{.axes = Indices(none_.size())};
    for (int d = 0; d < kMaxDimensions; ++d) {
      std::vector<int> own;
      for (int axis = 0; axis < length(none_); ++axis) {
        if (dimension_of(axis) == d) own.push_back(axis);
      }
      append_dimension(result, own, axes_.extents, order);
    }
    for (const Root& root : axes_.roots) {
      const bool sums = domain_.graph[root.node].is<Reduce>();
      result.loop_dims.push_back(looped_dims(root) & ~(sums ? 0 : dim_bit(kTermDim)));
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
  AxisSet exchanged_;
  std::vector<Facts> facts_;  // by instruction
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
  constexpr std::array kLocal = {Constant,      Load, Position,    IsNegative,       CheckedIndex,
                                 Map,           Cast, Reinterpret, ScaledReciprocal, ExpOfNonpositive,
                                 ClampMagnitude};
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

std::vector<InstructionId> statistics_of(const Domain& domain) {
  std::vector<InstructionId> statistics;
  for (InstructionId id = 0; id < length(domain.instructions); ++id) {
    if (is_statistic(domain.instructions[id])) statistics.push_back(id);
  }
  return statistics;
}

Dimensions arrange_for_tensor_cores(Domain& domain, const LoopAxes& axes) {
  return ProductArrangement(domain, axes).run();
}

}  // namespace fusewright
