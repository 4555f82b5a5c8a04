// The calls of a segmented reduction's helpers. scheduler/tiling/segmented.h lays out the trees.
#include "codegen/lowering/segmented.h"

namespace fusewright {
namespace {

class SegmentedReduction : LoweringContext {
 public:
  SegmentedReduction(const LoweringContext& lowering, InstructionId id)
      : LoweringContext(lowering),
        id_(id),
        value_(domain.instructions[id]),
        trees_(lay_out_trees(value_, tile)),
        along_(tile.splits[trees_.dim]),
        all_(coordinates.nest_over(value_.loop_dims, Part::Main)),
        columns_(coordinates.nest_over(value_.dims, Part::Main)) {}

  // Searches for the row in which the chunk starts, while the loads are still in flight.
  void begin(Block& block) const {
    const DType index_type = parameters.index_type();
    const auto [table, stride, rows] = splits();
    block += shared_array(index_type, variable("open_row"), 1);
    block += call("find_open_row", {index_type},
                  {variable("open_row"), table, stride, rows, chunk_number() * along_.per_iteration()});
    block += register_array(compute_type(value_.dtype), variable("terms"), coordinates.entries(all_));
    block += call("fill", {variable("terms"), identity(value_)});
  }

  // Keeps the current element for the tree.
  void accumulate(Block& block) const {
    block += Assign{current_term(), registers.read(value_.operands[0], Part::Main)};
  }

  // Builds the trees, and reduces and writes the rows.
  void finish(Block& block) const {
    const std::string tree = text("Tree_", id_);
    block += Alias{tree, CType("RowTree", {functor(value_.op), along_.per_iteration(), trees_.columns,
                                           trees_.tree_size})};
    block += shared_array(compute_type(value_.dtype), variable("trees"), trees_.columns * trees_.tree_size);

    // A leaf's number is a sum of a per-thread and a per-entry term with no bit in common, so `place` can
    // pad each on its own. The compiler then sees one address with constant offsets.
    const Expr in_loops = coordinates.entry({slot_level(trees_.dim)}) * (along_.threads * along_.vector) +
                          coordinates.entry({element_level(trees_.dim)});
    const Expr leaf =
        call("place", {}, {thread() * along_.vector}, tree) + call("place", {}, {in_loops}, tree);
    block += coordinates.loops(all_, {call("shared_store", {own_tree() + leaf, current_term()})});
    block += call("build", {tile.threads()}, {variable("trees")}, tree);

    const int64_t columns = domain.graph[domain.roots[value_.root]].shape[1];
    const Expr out = address(parameters.tensor(value_.tensor),
                             coordinates.index(coordinates.vectors().tiled(value_.index)));
    const Expr out_stride =
        columns == 1 ? cast(parameters.index_type(), 1) : parameters.size("columns", columns);
    const auto [table, stride, rows] = splits();
    const Expr write = call("write_rows", {along_.threads},
                            {out, out_stride, own_tree(), identity(value_), table, stride, rows,
                             call("shared_load", {variable("open_row")}), chunk_number(),
                             parameters.size("values", domain.extents[trees_.dim], true), thread()},
                            tree);
    block += coordinates.loops(columns_, guarded(coordinates.in_range(columns_), {write}));
  }

 private:
  Expr variable(const char* stem) const { return var(stem, '_', id_); }
  Expr current_term() const { return variable("terms")[coordinates.entry(all_)]; }
  Expr thread() const { return coordinates.thread_along(trees_.dim).or_zero(); }

  Expr chunk_number() const {
    const Expr block = coordinates.block_along(trees_.dim);
    return block.empty() ? cast(parameters.index_type(), 0) : block;
  }

  // The tree of the current column. Threads lie along the values and along at most one other dimension.
  Expr own_tree() const {
    if (trees_.columns == 1) return variable("trees");
    const Expr group = trees_.groups > 1 ? coordinates.thread_along(trees_.dim == 0 ? 1 : 0) : 0;
    const Expr column = parenthesized(coordinates.entry(columns_)) * trees_.groups + group;
    return variable("trees") + column * trees_.tree_size;
  }

  // The table of splits, as the helpers take it.
  struct Splits {
    Expr table, stride, rows;
  };
  Splits splits() const {
    const InstructionId table = value_.operands[1];
    const Node& input = domain.graph[domain.graph.inputs[domain.instructions[table].tensor]];
    const Expr rows = parameters.size("rows", input.elements() - 1, true);
    return {registers.read(table, Part::Main), registers.table_stride(table), rows};
  }

  InstructionId id_;
  const Instruction& value_;
  TreeLayout trees_;
  const Split& along_;  // how the tile splits the values
  Nest all_;            // the loops over values and columns
  Nest columns_;        // and over columns alone
};

class TreeWrites final : public AccessLowering {
 public:
  using AccessLowering::AccessLowering;

  void begin_writes(Block& block, const std::vector<InstructionId>& writes, Part /*part*/) override {
    for (const InstructionId id : writes) reduction(id).begin(block);
  }
  void write(WriteSite& site, InstructionId id) override { reduction(id).accumulate(site.per_element); }
  void finish_writes(Block& block, const std::vector<InstructionId>& writes) override {
    for (const InstructionId id : writes) reduction(id).finish(block);
  }

 private:
  SegmentedReduction reduction(InstructionId id) const { return {*this, id}; }
};

}  // namespace

std::unique_ptr<AccessLowering> make_tree_writes(const LoweringContext& lowering) {
  return std::make_unique<TreeWrites>(lowering);
}

}  // namespace fusewright
