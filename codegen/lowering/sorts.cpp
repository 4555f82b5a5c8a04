// Lowers a sort. Its register holds the thread's keys, and then the sorted ones at the same positions. A
// thread that has several rows sorts one after another, through one buffer.
#include "scheduler/tiling/sorts.h"

#include "codegen/lowering/collectives.h"
#include "ir/support/error.h"

namespace fusewright {

// Elements out of range keep the greatest key, and so stay at the end.
void Collectives::declare_sort(Block& block, InstructionId id) {
  const Instruction& sort = domain_.instructions[id];
  const Register& held = registers_.define_array(id, "keys");
  declare_array(block, held.variable, sort.dtype, held.nest, highest(sort.dtype));
}

// Its register has the kept keys of one row after another.
void Collectives::declare_running_top_k(Block& block, InstructionId id) {
  const Instruction& top_k = domain_.instructions[id];
  const Register& held = registers_.define_array(id, "least");
  block += register_array(top_k.dtype, held.variable,
                          coordinates_.entries(held.nest) * static_cast<int>(top_k.limit));
  block += call("fill", {held.variable, identity(top_k)});
}

void Collectives::offer_key(Block& block, InstructionId id) {
  const Instruction& top_k = domain_.instructions[id];
  const Register& held = registers_.at(id, Part::Main);
  block +=
      call("keep_least", {top_k.limit},
           {held.variable, coordinates_.entry(held.nest), registers_.read(top_k.operands[0], Part::Main)});
}

// Declares the shared memory, and gives the call for one row.
Expr Collectives::call_sort(Block& block, InstructionId id, const SortPlan& plan, const Expr& row) {
  const Instruction& sort = domain_.instructions[id];
  const Sort& how = sort_of(domain_, sort);
  const Split& split = tile_.splits[plan.dim];
  std::vector<Expr> arguments = {row};
  const auto share = [&](const CType& type, std::string_view stem, int count) {
    if (count > 0) block += shared_array(type, arguments.emplace_back(var(registers_.new_name(stem))), count);
  };
  share(sort.dtype, "buffer", plan.buffer);
  share(DType::Int32, "scratch", plan.scratch);
  const CType team("SortTeam", {tile_.threads(), plan.stride, split.threads});
  const CType selection("RadixSelection", {tile_.threads(), split.cluster, how.high_bits, how.low_bits});
  switch (plan.routine) {
    case SortRoutine::SortRow: return call("sort_row", {team, split.vector, plan.keys, plan.run}, arguments);
    case SortRoutine::MergeRow: return call("merge_row", {team, split.vector, plan.keys}, arguments);
    case SortRoutine::MergeSortRow:
      return call("merge_sort_row", {team, split.cluster, split.vector, plan.keys, plan.run}, arguments);
    case SortRoutine::SelectRow:
      return call("select_row", {selection, split.vector, sort.limit, plan.buffer}, arguments);
    case SortRoutine::FindKeyOfRank: break;
  }
  // The rank does not vary along the row, so even a thread that holds no key has it.
  arguments.push_back(registers_.read(sort.operands[1], Part::Main));
  return call("find_key_of_rank", {selection}, arguments);
}

void Collectives::sort_rows(Block& block, InstructionId id) {
  const Instruction& sort = domain_.instructions[id];
  const std::optional<SortPlan> plan = plan_sort(domain_, sort, tile_);
  if (!plan) fail(ErrorKind::Internal, "internal error: the tile cannot run its sort");
  const Register& held = registers_.at(id, Part::Main);
  const Expr row = plan->rows == 1 ? held.variable : var(registers_.new_name("row"));
  const Expr sorts = call_sort(block, id, *plan, row);
  if (tile_.splits[plan->dim].cluster > 1) wait_for_cluster(block);
  if (plan->rows == 1) return block += sorts;

  const Nest along = coordinates_.nest_over(sort.reduced_dims, Part::Main);
  Block body = {register_array(sort.dtype, row, coordinates_.entries(along))};
  body += coordinates_.loops(along, {Assign{row[coordinates_.entry(along)], registers_.current(held)}});
  body += sorts;
  body += coordinates_.loops(along, {Assign{registers_.current(held), row[coordinates_.entry(along)]}});
  block += coordinates_.loops(kept_nest(sort), std::move(body));
}

}  // namespace fusewright
