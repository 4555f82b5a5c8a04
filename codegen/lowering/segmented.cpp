#include "codegen/lowering/segmented.h"

#include "ir/support/text.h"

namespace fusewright {
namespace {

class SegmentsLowering : Lowering {
 public:
  SegmentsLowering(const Lowering& lowering, InstructionId id)
      : Lowering(lowering),
        id_(id),
        value_(domain.values[id]),
        trees_(lay_out_trees(value_, tile)),
        along_(tile.splits[trees_.dim]),
        all_(coordinates.nest_over(value_.loop_dims, Part::Body)),
        kept_(coordinates.nest_over(value_.dims, Part::Body)) {}

  void open(Block& block) const {
    block.push_back({Declare{Storage::Shared, parameters.index_type(), name("open_row"), "", 1}});
    block.push_back({Invoke{"find_open_row",
                            {parameters.index_type()},
                            {name("open_row"), splits(), text(chunk_number(), " * ", along_.per_step())}}});
    block.push_back({Declare{Storage::Register, register_type(value_.dtype), name("terms"), "",
                             coordinates.elements(all_)}});
    block.push_back({Invoke{"fill", {}, {name("terms"), identity()}}});
  }

  void stage(Block& block) const {
    block.push_back({Assign{term(), registers.read(value_.operands[0], Part::Body)}});
  }

  void close(Block& block) const {
    const std::string tree = name("Tree");
    block.push_back({Alias{tree, text("RowTree<", functor(value_.op), ", ", along_.per_step(), ", ",
                                      trees_.columns, ", ", trees_.slots, '>')}});
    block.push_back({Declare{Storage::Shared, register_type(value_.dtype), name("trees"), "",
                             trees_.columns * trees_.slots}});
    const std::string slot = text(own_tree(), " + ", leaf());
    coordinates.append_loops(block, all_, {{Invoke{"shared_store", {}, {slot, term()}}}});
    block.push_back({Invoke{tree + "::grow", {text(tile.threads())}, {name("trees")}}});
    const Node& rows = domain.graph[domain.roots[value_.root]];
    const Index column = coordinates.vectors().tiled(value_.index);
    const Invoke write{
        tree + "::write_rows",
        {text(along_.threads)},
        {text(parameters.tensor(value_.tensor), " + (", coordinates.print(column), ')'),
         rows.shape[1] == 1 ? parameters.index_type() + "(1)" : parameters.size("columns", rows.shape[1]),
         own_tree(), identity(), splits(), text("shared_load(", name("open_row"), ')'), chunk_number(),
         parameters.size("values", domain.extents[trees_.dim], true), member()}};
    Block guarded;
    append_guarded(guarded, coordinates.in_range(kept_), {{write}});
    coordinates.append_loops(block, kept_, std::move(guarded));
  }

 private:
  std::string name(std::string_view stem) const { return text(stem, '_', id_); }
  std::string term() const { return text(name("terms"), '[', coordinates.element(all_), ']'); }
  std::string identity() const { return literal(identity_of(value_.op, value_.dtype), value_.dtype); }
  std::string member() const { return along_.threads > 1 ? text("thread", trees_.dim) : "0"; }

  std::string chunk_number() const {
    return coordinates.has_blocks(trees_.dim) ? text("block", trees_.dim) : parameters.index_type() + "(0)";
  }

  // The table, its stride and the number of rows.
  std::string splits() const {
    const Node& table = domain.graph[domain.graph.inputs[domain.values[value_.operands[1]].tensor]];
    return text(registers.read(value_.operands[1], Part::Body), ", ",
                registers.table_stride(value_.operands[1]), ", ",
                parameters.size("rows", table.elements() - 1, true));
  }

  // The current element's place in its tree. The thread's part and the rest have no bit in common, so their
  // places add up, and the compiler sees one address with constant offsets.
  std::string leaf() const {
    const std::string slot = coordinates.element({slot_level(trees_.dim)});
    const std::string lane = coordinates.element({lane_level(trees_.dim)});
    const std::string place = name("Tree") + "::place(";
    return text(place, member(), " * ", along_.vector, ") + ", place, slot, " * ",
                along_.threads * along_.vector, " + ", lane, ')');
  }

  // Threads lie along the values and along at most one other dimension.
  std::string own_tree() const {
    if (trees_.columns == 1) return name("trees");
    const std::string group = trees_.groups > 1 ? text("thread", trees_.dim == 0 ? 1 : 0) : "0";
    return text(name("trees"), " + ((", coordinates.element(kept_), ") * ", trees_.groups, " + ", group,
                ") * ", trees_.slots);
  }

  InstructionId id_;
  const Instruction& value_;
  TreeLayout trees_;
  const Split& along_;
  Nest all_;
  Nest kept_;
};

}  // namespace

void open_segments(const Lowering& lowering, Block& block, InstructionId id) {
  SegmentsLowering(lowering, id).open(block);
}

void stage_segments(const Lowering& lowering, Block& block, InstructionId id) {
  SegmentsLowering(lowering, id).stage(block);
}

void close_segments(const Lowering& lowering, Block& block, InstructionId id) {
  SegmentsLowering(lowering, id).close(block);
}

}  // namespace fusewright
