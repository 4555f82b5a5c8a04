// Lowers a sort. Its register holds the thread's keys, and then the sorted ones at the same positions. A
// thread that has several rows sorts one after another, through one buffer.
#include "scheduler/tiling/sorts.h"

#include "codegen/lowering/collectives.h"

namespace fusewright {

// Elements out of range keep the greatest key, and so stay at the end.
void Collectives::declare_sort(Block& block, InstructionId id) {
  const Instruction& sort = domain_.instructions[id];
  const Register& held = registers_.define_array(id, "keys");
  declare_array(block, held.variable, sort.dtype, held.nest, highest(sort.dtype));
}

void Collectives::sort_rows(Block& block, InstructionId id) {
  const Instruction& sort = domain_.instructions[id];
  const SortNetwork network = plan_sort(domain_, sort, tile_);
  const Split& split = tile_.splits[network.dim];
  const Register& held = registers_.at(id, Part::Main);
  const Expr row = network.rows == 1 ? held.variable : var(registers_.new_name("row"));
  std::vector<Expr> arguments = {row};
  if (network.buffer > 0)
    block +=
        shared_array(sort.dtype, arguments.emplace_back(var(registers_.new_name("buffer"))), network.buffer);
  TemplateArguments how = {CType("SortTeam", {tile_.threads(), network.stride, split.threads}), split.vector,
                           network.keys};
  if (!network.is_merge) how.emplace_back(network.run);
  const Expr sorts = call(network.is_merge ? "merge_row" : "sort_row", how, arguments);
  if (network.rows == 1) return block += sorts;

  const Nest along = coordinates_.nest_over(sort.reduced_dims, Part::Main);
  Block body = {register_array(sort.dtype, row, coordinates_.entries(along))};
  body += coordinates_.loops(along, {Assign{row[coordinates_.entry(along)], registers_.current(held)}});
  body += sorts;
  body += coordinates_.loops(along, {Assign{registers_.current(held), row[coordinates_.entry(along)]}});
  block += coordinates_.loops(kept_nest(sort), std::move(body));
}

}  // namespace fusewright
