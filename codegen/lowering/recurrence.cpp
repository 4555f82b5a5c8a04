// Lowers the linear recurrence h = a * h + b as a scan over affine maps. Each thread composes the elements of
// each of its vectors into one map. A collective scans those maps, which gives the state before each vector,
// and the thread then runs the recurrence from that state. Until then the recurrence's register holds `b`.
#include <bit>
#include <utility>

#include "codegen/lowering/collectives.h"
#include "scheduler/tiling/collectives.h"

namespace fusewright {

// Whether several threads share the scanned dimension. If not, one runs the whole recurrence, without maps.
bool Collectives::spans_threads(const Instruction& recurrence) const {
  return tile_.splits[std::countr_zero(recurrence.reduced_dims)].team() > 1;
}

Block Collectives::loops_in_scan_order(const Instruction& recurrence, const Nest& nest, Block body) const {
  const int dim = std::countr_zero(recurrence.reduced_dims);
  const LoopSet descending = domain_.runs_in_reverse() ? slot_level(dim) | element_level(dim) : 0;
  return coordinates_.loops(nest, std::move(body), descending);
}

Expr Collectives::current_factor(InstructionId id) const {
  return states_.at(id).factors[coordinates_.entry(registers_.at(id, Part::Main).nest)];
}

// An out-of-range element keeps a factor of 1 and a term of 0, and so changes nothing.
void Collectives::declare_recurrence(Block& block, InstructionId id) {
  const Instruction& value = domain_.instructions[id];
  State& state = states_[id];
  state.factors =
      new_array(block, "factors", value.dtype, registers_.at(id, Part::Main).nest, Scalar::real(1));
  if (!spans_threads(value)) return;
  state.totals = var(registers_.new_name("totals"));
  state.prefixes = var(registers_.new_name("prefixes"));
  for (const Expr& maps : {state.totals, state.prefixes}) {
    block += register_array(compute_type(value.dtype), maps,
                            kWordsPerAffineMap * coordinates_.entries(vector_nest(value)));
    block += call("fill_identity_maps", {maps});
  }
}

void Collectives::compose_vectors(Block& block, InstructionId id) {
  const Instruction& value = domain_.instructions[id];
  if (!spans_threads(value)) return;
  const Register& held = registers_.at(id, Part::Main);
  const Expr vector = coordinates_.entry(vector_nest(value));
  block += loops_in_scan_order(
      value, held.nest,
      {call("append_step", {states_.at(id).totals, vector, current_factor(id), registers_.current(held)})});
}

void Collectives::finish_recurrence(Block& block, InstructionId id) {
  const Instruction& value = domain_.instructions[id];
  const State& state = states_.at(id);
  const Register& held = registers_.at(id, Part::Main);
  Expr h = state.carry[coordinates_.entry(kept_nest(value))];
  if (spans_threads(value)) {
    const Nest vectors = vector_nest(value);
    const Expr vector = coordinates_.entry(vectors);
    const Expr before = new_array(block, "before", value.dtype, vectors, {})[vector];
    block += loops_in_scan_order(value, vectors,
                                 {Assign{before, call("apply_map", {state.prefixes, vector, h})},
                                  Assign{h, call("apply_map", {state.totals, vector, h})}});
    h = before;
  }
  const Expr own = registers_.current(held);
  block += loops_in_scan_order(value, held.nest,
                               {Assign{h, call_op(Op::Fma, {current_factor(id), h, own})}, Assign{own, h}});
}

}  // namespace fusewright
