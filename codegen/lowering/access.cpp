// The direct strategy, and the choice of each access's lowering.
#include "codegen/lowering/access.h"

#include <utility>

#include "codegen/lowering/patches.h"
#include "codegen/lowering/scatters.h"
#include "codegen/lowering/segmented.h"
#include "codegen/lowering/staging.h"
#include "scheduler/tiling/access_patterns.h"

namespace fusewright {
namespace {

constexpr double kLargestE4M3 = 448;

// Whether a min and a max with constants keep the value within `bound` of 0. A float8 store of such a value
// needs no test for overflow.
bool is_clamped(const Domain& domain, InstructionId id, double bound) {
  const Instruction& last = domain.instructions[id];
  if (last.kind == InstructionKind::ClampMagnitude) return last.constant.as_real() <= bound;
  bool is_above = false;
  bool is_below = false;
  for (const Instruction* value = &domain.instructions[id]; value->kind == InstructionKind::Map;
       value = &domain.instructions[value->operands[0]]) {
    if (value->op != Op::Min && value->op != Op::Max) break;
    const Instruction& limit = domain.instructions[value->operands[1]];
    if (limit.kind != InstructionKind::Constant || limit.from_sizes ||
        !(std::abs(limit.constant.as_real()) <= bound))
      break;
    (value->op == Op::Min ? is_below : is_above) = true;
    if (is_above && is_below) return true;
  }
  return false;
}

}  // namespace

Accesses::Accesses(const LoweringContext& lowering) : strategy_of_(lowering.domain.instructions.size(), -1) {
  std::map<InstructionId, Staging> stagings;
  PatchesByLoad patches;
  const std::vector<AccessPattern> patterns = access_patterns(lowering.domain, lowering.tile);
  for (InstructionId id = 0; id < length(patterns); ++id) {
    const Instruction& access = lowering.domain.instructions[id];
    if (!access.accesses_memory()) continue;
    const AccessStrategy strategy = plan_access(lowering.domain, lowering.tile, access,
                                                patterns[id].contiguous_dims, patterns[id].patch.get());
    strategy_of_[id] = static_cast<int>(strategy.index());
    if (const auto* staging = std::get_if<Staging>(&strategy)) stagings.emplace(id, *staging);
    if (patterns[id].patch) patches.emplace(id, patterns[id].patch);
  }
  static_assert(
      std::is_same_v<AccessStrategy, std::variant<Staging, Direct, const Patch*, Atomic, Binned, TreeLayout>>,
      "the lowerings follow the order of the strategies");
  lowerings_.push_back(std::make_unique<StagedAccesses>(lowering, std::move(stagings)));
  lowerings_.push_back(std::make_unique<AccessLowering>(lowering));
  lowerings_.push_back(make_patched_loads(lowering, std::move(patches)));
  lowerings_.push_back(make_atomic_writes(lowering));
  lowerings_.push_back(make_binned_writes(lowering));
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
  TemplateArguments how = {form.alignment};
  if (domain.instructions[store].kind == InstructionKind::Scatter) how.emplace_back(CType("Scattered"));
  return call("store", how, {global_address(store, form, part), vector});
}

Statement AccessLowering::declare_loaded(InstructionId load, Part part, const Expr& array) const {
  const Register& held = registers.at(load, part);
  return register_array(CType("Vec", {domain.instructions[load].dtype, vector_width(held.vector_dim)}), array,
                        coordinates.entries(held.array_nest()), /*is_zeroed=*/true);
}

Block AccessLowering::load_into(InstructionId load, Part part, const Expr& array) const {
  const DimSet first_thread_dims = domain.instructions[load].first_thread_dims;
  const Nest nest = registers.at(load, part).array_nest();
  const Expr condition = coordinates.in_range(nest) &&
                         coordinates.is_first(first_thread_dims, first_thread_dims) &&
                         registers.guard_of(load, part);
  const Expr vector = load_vector(load, registers.form_of(load, part), part);
  return coordinates.loops(nest, guarded(condition, {Assign{array[coordinates.entry(nest)], vector}}));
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
    for (const Part part : registers.parts(domain.instructions[id].dims)) prefetch_direct(site, id, part);
  }
}

void AccessLowering::prefetch_direct(const PrefetchSite& site, InstructionId load, Part part) {
  const Register& held = registers.define(load, part);
  Register ahead = held;
  ahead.variable = var("next_", held.variable.name());
  site.before += declare_loaded(load, part, ahead.variable);
  site.first += load_into(load, part, ahead.variable);
  site.next += load_into(load, part, ahead.variable);
  site.step += declare_loaded(load, part, held.variable);
  site.step +=
      coordinates.loops(held.array_nest(), {Assign{registers.current(held), registers.current(ahead)}});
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
  // A scatter's index, or a guard, may exist only in the innermost loop.
  const bool is_single =
      (own.kind == InstructionKind::Scatter || own.guard != kNoInstruction) && form.dim < 0;
  const Nest vectors = site.nest.only(is_single ? 0 : kAllElements & ~element_level(form.dim));
  Expr vector = var(registers.new_name("y"));
  DeclareArray array{
      DeclareArray::Storage::Registers, compute_type(own.dtype), vector, {vector_width(form.dim)}};
  if (const int count = coordinates.entries(vectors); count > 1) {
    array.extents.insert(array.extents.begin(), count);
    vector = vector[coordinates.entry(vectors)];
  }
  site.per_slot += std::move(array);
  site.per_element += Assign{vector[Coordinates::vector_element(form.dim)], value};
  TemplateArguments format = {own.dtype};
  if (own.dtype == DType::Float8E4M3 && is_clamped(domain, own.operands[0], kLargestE4M3))
    format.emplace_back(CType("BoundedE4M3"));
  const Expr store = store_vector(id, form, part, call("pack", format, {vector}));
  (is_single ? site.per_element : site.stores) +=
      guarded(is_first, coordinates.loops(vectors, guarded(registers.guard_of(id, part), {store})));
}

}  // namespace fusewright
