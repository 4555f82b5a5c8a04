// The direct strategy, and the choice of each access's lowering.
#include "codegen/lowering/access.h"

#include <utility>

#include "codegen/lowering/segmented.h"
#include "codegen/lowering/staging.h"
#include "scheduler/cost/pass_summary.h"

namespace fusewright {

Accesses::Accesses(const LoweringContext& lowering) : strategy_of_(lowering.domain.instructions.size(), -1) {
  // Staged loads are issued first, so that they are in flight during the direct ones.
  enum Position : uint8_t { kStaged, kDirect, kTrees };
  std::map<InstructionId, Staging> stagings;
  const std::vector<AccessPattern> patterns = access_patterns(lowering.domain, lowering.tile);
  for (InstructionId id = 0; id < length(patterns); ++id) {
    const Instruction& access = lowering.domain.instructions[id];
    if (!access.accesses_memory()) continue;
    const AccessStrategy strategy =
        plan_access(lowering.domain, lowering.tile, access, patterns[id].contiguous_dims);
    strategy_of_[id] = std::holds_alternative<TreeLayout>(strategy) ? kTrees : kDirect;
    if (const auto* staging = std::get_if<Staging>(&strategy)) {
      stagings.emplace(id, *staging);
      strategy_of_[id] = kStaged;
    }
  }
  lowerings_.push_back(std::make_unique<StagedAccesses>(lowering, std::move(stagings)));
  lowerings_.push_back(std::make_unique<AccessLowering>(lowering));
  lowerings_.push_back(make_tree_writes(lowering));
}

Expr AccessLowering::global_address(InstructionId access, const AccessForm& form, Part part) const {
  const Instruction& own = domain.instructions[access];
  const Expr partial = own.writes() ? coordinates.partial_offset(own) : Expr();
  return address(parameters.tensor(own.tensor), registers.index(form.offset, part) + partial);
}

Expr AccessLowering::load_vector(InstructionId load, const AccessForm& form, Part part) const {
  return call("load", {vector_width(form.dim), form.alignment}, {global_address(load, form, part)});
}

Expr AccessLowering::store_vector(InstructionId store, const AccessForm& form, Part part,
                                  const Expr& vector) const {
  return call("store", {form.alignment}, {global_address(store, form, part), vector});
}

Statement AccessLowering::declare_loaded(InstructionId load, Part part, const Expr& array) const {
  const Register& held = registers.at(load, part);
  return register_array(CType("Vec", {domain.instructions[load].dtype, vector_width(held.vector_dim)}), array,
                        coordinates.iterations(held.array_nest()), /*is_zeroed=*/true);
}

Block AccessLowering::load_into(InstructionId load, Part part, const Expr& array) const {
  const DimSet first_thread_dims = domain.instructions[load].first_thread_dims;
  const Nest nest = registers.at(load, part).array_nest();
  const Expr condition = coordinates.in_range(nest) &&
                         coordinates.is_first(first_thread_dims, first_thread_dims) &&
                         registers.guard_of(load, part);
  const Expr vector = load_vector(load, registers.form_of(load, part), part);
  return coordinates.loops(nest, guarded(condition, {Assign{array[coordinates.iteration(nest)], vector}}));
}

void AccessLowering::fill_registers(Block& block, const std::vector<InstructionId>& loads, Part part) const {
  for (const InstructionId id : loads) {
    const Expr& array = registers.at(id, part).variable;
    block += declare_loaded(id, part, array);
    block += load_into(id, part, array);
  }
}

void AccessLowering::issue_loads(Block& block, const std::vector<InstructionId>& loads, Part part) {
  fill_registers(block, loads, part);
}

void AccessLowering::prefetch(const PrefetchSite& site, const std::vector<InstructionId>& loads) {
  for (const InstructionId id : loads) {
    for (const Part part : registers.parts(domain.instructions[id].dims)) {
      const Register& held = registers.define(id, part);
      Register ahead = held;
      ahead.variable = var("next_", held.variable.name());
      site.before += declare_loaded(id, part, ahead.variable);
      site.first += load_into(id, part, ahead.variable);
      site.next += load_into(id, part, ahead.variable);
      site.step += declare_loaded(id, part, held.variable);
      site.step +=
          coordinates.loops(held.array_nest(), {Assign{registers.current(held), registers.current(ahead)}});
    }
  }
}

// A store fills a vector inside the loops over elements, and writes it after them.
void AccessLowering::write(WriteSite& site, InstructionId id) {
  const Instruction& own = domain.instructions[id];
  const Part part = site.nest.part;
  const AccessForm form = registers.form_of(id, part);
  const Expr value = registers.read(own.operands[0], part);
  // Along the dimensions that the write does not loop over, all threads hold the same value: one writes.
  const DimSet replicated = domain.all_dims() & ~own.loop_dims;
  const Expr is_first = coordinates.is_first(replicated, replicated & ~own.reduced_dims);
  if (own.kind == InstructionKind::Scatter) {
    const Expr target = global_address(id, form, part);
    site.per_element +=
        guarded(is_first, {own.op == Op::Copy ? call("scatter_store", {target, value})
                                              : call("atomic_combine", {functor(own.op)}, {target, value})});
    return;
  }
  const Nest vectors = site.nest.only(kAllElements & ~element_level(form.dim));
  Expr vector = var(registers.new_name("y"));
  DeclareArray array{
      DeclareArray::Storage::Registers, compute_type(own.dtype), vector, {vector_width(form.dim)}};
  if (const int count = coordinates.iterations(vectors); count > 1) {
    array.extents.insert(array.extents.begin(), count);
    vector = vector[coordinates.iteration(vectors)];
  }
  site.per_slot += std::move(array);
  site.per_element += Assign{vector[Coordinates::vector_element(form.dim)], value};
  const Expr store = store_vector(id, form, part, call("pack", {own.dtype}, {vector}));
  site.stores += guarded(is_first, coordinates.loops(vectors, {store}));
}

}  // namespace fusewright
