#include "scheduler/domain/chains.h"

#include <algorithm>
#include <array>
#include <bitset>

#include "ir/passes/chains.h"

namespace fusewright {
namespace {

using AxisBits = std::bitset<64>;
using AxesByDimension = std::array<AxisBits, kMaxDimensions>;

constexpr const char* kNotAChain = "attention in one pass takes in only elementwise producers and consumers";

AxisBits axes_of(const Index& index) {
  AxisBits bits;
  index.for_each_variable([&](const Atom& atom) {
    if (atom.variable < kDataVariable) bits.set(atom.variable);
  });
  return bits;
}

class ChainArrangement {
 public:
  ChainArrangement(Domain& domain, const LoopAxes& axes)
      : domain_(domain), instructions_(domain.instructions), axes_(axes) {}

  Dimensions run() {
    if (axes_.extents.size() > AxisBits().size()) throw Refused(kNotAChain);
    find_products();
    classify_axes();
    check_writes();
    Dimensions result = flattened(by_dimension_, root_of(outer_.sum));
    const AxesByDimension inner_axes = {by_dimension_[kTermDim], summed_axes(root_of(inner_.sum)),
                                        by_dimension_[kColumnDim], by_dimension_[kBatchDim]};
    Dimensions inner = flattened(inner_axes, root_of(inner_.sum));
    for (size_t axis = 0; axis < inner.axes.size(); ++axis) {  // shared dimensions keep their order
      if (inner_axes[kTermDim][axis]) continue;
      inner.axes[axis] = result.axes[axis].substitute([](const Atom& atom) {
        return Index::variable(atom.variable == kTermDim ? kRowDim : atom.variable, atom.extent);
      });
    }
    chain_.inner = loop_domain(inner_, inner);
    chain_.outer = loop_domain(outer_, result);
    for (const Root& root : axes_.roots) {
      const bool sums = domain_.graph[root.node].is<Reduce>();
      const bool has_rows = loop_axes(root) != (sums ? score_axes() : score_axes() & ~terms());
      const DimSet rows = has_rows || by_dimension_[kRowDim].none() ? dim_bit(kRowDim) : 0;
      result.reduced_dims.push_back(sums ? dim_bit(kTermDim) : 0);
      result.loop_dims.push_back(result.reduced_dims.back() | rows | dim_bit(kColumnDim) |
                                 dim_bit(kBatchDim));
    }
    keep_only_what_follows_the_loop();
    domain_.chain = std::make_shared<const Chain>(std::move(chain_));
    return result;
  }

 private:
  const Root& root_of(InstructionId id) const { return axes_.roots[instructions_[id].root]; }
  const Node& node_of(InstructionId id) const { return domain_.graph[root_of(id).node]; }
  AxisBits terms() const { return by_dimension_[kTermDim]; }
  AxisBits score_axes() const { return terms() | by_dimension_[kColumnDim] | by_dimension_[kBatchDim]; }

  static AxisBits loop_axes(const Root& root) {
    AxisBits bits;
    for (const Index& index : root.at) bits |= axes_of(index);
    return bits;
  }

  AxisBits summed_axes(const Root& root) const {
    AxisBits bits;
    for (const int axis : domain_.graph[root.node].as<Reduce>().axes) bits |= axes_of(root.at[axis]);
    return bits;
  }

  // The instructions that compute these, back to the reductions that they read.
  std::vector<bool> dependencies_of(const std::vector<InstructionId>& results) const {
    std::vector<bool> needed(instructions_.size());
    for (const InstructionId id : results) needed[id] = true;
    for (InstructionId id = length(needed) - 1; id >= 0; --id) {
      if (!needed[id] || instructions_[id].kind == InstructionKind::Reduce) continue;
      for (const InstructionId operand : instructions_[id].operands) needed[operand] = true;
    }
    return needed;
  }

  // The axes along which an operand of a product varies. It may read no reduction but `allowed`.
  AxisBits operand_axes(InstructionId operand, InstructionId allowed = kNoInstruction) const {
    AxisBits bits;
    const std::vector<bool> needed = dependencies_of({operand});
    for (InstructionId id = 0; id < length(needed); ++id) {
      if (!needed[id]) continue;
      if (id != allowed && !is_local(instructions_[id])) throw Refused(kNotAChain);
      bits |= id == allowed ? loop_axes(root_of(id)) & ~summed_axes(root_of(id))
                            : axes_of(instructions_[id].index);
    }
    return bits;
  }

  void find_products() {
    std::vector<InstructionId> outers;
    std::vector<InstructionId> inners;
    for (InstructionId id = 0; id < length(instructions_); ++id) {
      const Instruction& value = instructions_[id];
      if (value.kind == InstructionKind::Exchange) throw Refused("its threads exchange elements");
      if (value.kind != InstructionKind::Reduce) continue;
      if (value.statistic != kNoInstruction) {
        (is_online_product(node_of(id)) ? outers : chain_.totals).push_back(id);
      } else {
        (value.sums_products ? inners : chain_.maxima).push_back(id);
      }
    }
    if (outers.size() != 1 || inners.size() != 1) throw Refused(kNotAChain);
    const std::optional<DType> inner_type = factor_type(domain_.graph, node_of(inners[0]));
    const DType value_type = origin_type(domain_.graph, node_of(outers[0]).operands[1]);
    if (!inner_type || !is_narrow_float(value_type))
      throw Refused("tensor cores multiply only 16-bit values");
    const std::vector<InstructionId>& factors = instructions_[inners[0]].operands;
    inner_ = {inners[0], factors[1], factors[0], *inner_type};
    const auto is_of_outer = [&](InstructionId id) { return is_online_product(node_of(id)); };
    const Instruction& first = instructions_[*std::ranges::find_if(chain_.maxima, is_of_outer)];
    outer_ = {outers[0], instructions_[outers[0]].operands[1], first.operands[0],
              size_of(value_type) == 2 ? value_type : DType::BFloat16};
    by_dimension_[kTermDim] = summed_axes(root_of(outer_.sum));
    for (const InstructionId id : chain_.maxima) {
      const Combiner& combiner = node_of(id).as<Reduce>().combiner();
      const bool is_plain_total = !combiner.needs_count && !combiner.finds_position && combiner.operands == 1;
      if (instructions_[id].op != first.op || instructions_[id].operands[0] != outer_.thin ||
          summed_axes(root_of(id)) != terms() || !(is_plain_total || is_of_outer(id)))
        throw Refused(kNotAChain);
    }
  }

  void classify_axes() {
    const AxisBits inner_terms = summed_axes(root_of(inner_.sum));
    if ((operand_axes(inner_.thin) & terms()).any()) std::swap(inner_.matrix, inner_.thin);
    const AxisBits scores = operand_axes(outer_.thin, inner_.sum);
    if ((operand_axes(inner_.thin) & terms()).any() || (terms() & ~scores).any()) throw Refused(kNotAChain);
    // Heads that share their scores have an axis that the inner product lacks, and it may pair with its
    // terms.
    if ((inner_terms & scores).any()) throw Refused(kNotAChain);
    const AxisBits matrices = (operand_axes(inner_.matrix) & ~inner_terms) | operand_axes(outer_.matrix);
    by_dimension_[kRowDim] = loop_axes(root_of(outer_.sum)) & ~scores;
    by_dimension_[kColumnDim] = scores & ~terms() & ~matrices;
    by_dimension_[kBatchDim] = scores & ~terms() & matrices;
    for (const Root& root : axes_.roots) {
      const Node& node = domain_.graph[root.node];
      if (&root == &root_of(inner_.sum)) continue;
      if (!node.is<Reduce>() && !node.is<Store>() && !node.is<Scatter>()) throw Refused(kNotAChain);
      const AxisBits least = node.is<Reduce>() ? scores : scores & ~terms();
      const bool may_have_rows = !node.is<Reduce>() || is_online_product(node);
      if (loop_axes(root) != least && !(may_have_rows && loop_axes(root) == (least | by_dimension_[kRowDim])))
        throw Refused(kNotAChain);
    }
  }

  // Other blocks are still in their loops when one writes its results.
  void check_writes() const {
    const Graph& graph = domain_.graph;
    const std::vector<bool> in_loop =
        dependencies_of({inner_.matrix, inner_.thin, outer_.matrix, outer_.thin});
    const auto overlap_class = [&](int tensor) {
      return graph[graph.inputs[tensor]].as<Input>().overlap_class;
    };
    for (InstructionId id = 0; id < length(in_loop); ++id) {
      if (!in_loop[id] || instructions_[id].kind != InstructionKind::Load) continue;
      const int read = instructions_[id].tensor;
      for (int tensor = 0; tensor < length(graph.inputs); ++tensor) {
        const bool overlaps = overlap_class(read) >= 0 && overlap_class(read) == overlap_class(tensor);
        if (domain_.tensors[tensor].written && (tensor == read || overlaps))
          throw Refused("other threads would read an input while it is being overwritten");
      }
    }
  }

  // The axes of a dimension are in the order in which `root` has them.
  Dimensions flattened(const AxesByDimension& sets, const Root& root) const {
    const Index logical = linear_offset(root.at, row_major_strides(domain_.graph[root.body].shape));
    Dimensions result{.axes = Indices(axes_.extents.size())};
    for (const AxisBits& set : sets) {
      std::vector<int> own;
      for (int axis = 0; axis < length(axes_.extents); ++axis) {
        if (set[axis]) own.push_back(axis);
      }
      append_dimension(result, own, axes_.extents, logical);
    }
    return result;
  }

  Domain loop_domain(const Product& product, const Dimensions& dimensions) const {
    Domain part{.order = domain_.order, .for_tensor_cores = true};
    part.products = {product};
    part.extents = dimensions.extents;
    part.tensors = domain_.tensors;
    part.instructions.resize(instructions_.size());
    const std::vector<bool> needed = dependencies_of({product.matrix, product.thin});
    for (InstructionId id = 0; id < length(needed); ++id) {
      if (!needed[id]) continue;
      Instruction& value = part.instructions[id] = instructions_[id];
      value.index = value.index.substitute([&](const Atom& atom) {
        return atom.variable >= kDataVariable ? Index::of(atom) : dimensions.axes[atom.variable];
      });
      if (id == inner_.sum) {
        value.operands.clear();
        value.index = Index::variable(kTermDim, part.extents[kTermDim]);
      }
      for (const InstructionId operand : value.operands) value.dims |= part.instructions[operand].dims;
      for (int d = 0; d < part.rank(); ++d) value.dims |= value.index.uses(d) ? dim_bit(d) : 0;
    }
    return part;
  }

  // Every other instruction becomes an unused constant, so that the numbers stay.
  void keep_only_what_follows_the_loop() {
    std::vector<InstructionId> kept = chain_.maxima;
    kept.insert(kept.end(), chain_.totals.begin(), chain_.totals.end());
    kept.push_back(outer_.sum);
    for (InstructionId id = 0; id < length(instructions_); ++id) {
      if (instructions_[id].writes()) kept.push_back(id);
    }
    const std::vector<bool> needed = dependencies_of(kept);
    if (needed[inner_.sum]) throw Refused(kNotAChain);
    for (InstructionId id = 0; id < length(needed); ++id) {
      Instruction& value = instructions_[id];
      if (!needed[id]) value = {};
      if (value.kind != InstructionKind::Reduce) continue;
      value.operands.clear();
      value.statistic = kNoInstruction;
      value.sums_products = false;
    }
  }

  Domain& domain_;
  std::vector<Instruction>& instructions_;
  const LoopAxes& axes_;
  Chain chain_;
  Product inner_;
  Product outer_;
  AxesByDimension by_dimension_;
};

}  // namespace

Dimensions arrange_chain(Domain& domain, const LoopAxes& axes) {
  return ChainArrangement(domain, axes).run();
}

std::vector<const Domain*> with_chained_domains(const Domain& domain) {
  if (!domain.chain) return {&domain};
  return {&domain, &domain.chain->inner, &domain.chain->outer};
}

}  // namespace fusewright
