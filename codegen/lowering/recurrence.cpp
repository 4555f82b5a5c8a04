// Combining's part for linear recurrences. Each thread joins its runs of steps into stretches, threads
// exchange those to learn the state before each run, and each then takes its own steps from that state.
#include <bit>

#include "codegen/lowering/collectives.h"
#include "ir/support/text.h"

namespace fusewright {
namespace {

// Turns round the loops over this variable, in a nest.
void descend(Block& nest, const std::string& variable) {
  for (Block* block = &nest; auto* loop = std::get_if<Unrolled>(&block->front().is); block = &loop->body)
    loop->descends |= loop->variable == variable;
}

}  // namespace

bool Combining::is_shared_out(const Instruction& recurrence) const {
  return tile_.splits[std::countr_zero(recurrence.across)].team() > 1;
}

void Combining::append_in_time(Block& block, const Instruction& recurrence, const Nest& nest,
                               Block body) const {
  Block loops;
  coordinates_.append_loops(loops, nest, std::move(body));
  if (domain_.runs_in_reverse()) {
    const int dim = std::countr_zero(recurrence.across);
    descend(loops, coordinates_.element({slot_level(dim)}));
    descend(loops, Coordinates::lane(dim));
  }
  append_guarded(block, "", std::move(loops));
}

std::pair<std::string, std::string> Combining::stretch(const std::string& array,
                                                       const Instruction& recurrence) const {
  const Nest runs = run_nest(recurrence);
  const std::string run = coordinates_.element(runs);
  return {text(array, '[', run, ']'), text(array, '[', coordinates_.elements(runs), " + ", run, ']')};
}

std::string Combining::own_factor(InstructionId id) const {
  return text(states_.at(id).factors, '[', coordinates_.element(registers_.at(id, Part::Body).nest), ']');
}

// An element past the end keeps a factor of 1 and a term of 0, and so changes nothing.
void Combining::declare_recurrence(Block& block, InstructionId id) {
  const Instruction& value = domain_.values[id];
  State& state = states_[id];
  state.factors = declare_array(block, registers_.new_name("factors"), value.dtype,
                                registers_.at(id, Part::Body).nest, Scalar::real(1));
  if (!is_shared_out(value)) return;
  state.totals = registers_.new_name("totals");
  state.before = registers_.new_name("before");
  for (const std::string& name : {state.totals, state.before}) {
    block.push_back({Declare{Storage::Register, register_type(value.dtype), name, "",
                             2 * coordinates_.elements(run_nest(value))}});
    block.push_back({Invoke{"clear_stretches", {}, {name}}});
  }
}

void Combining::join_runs(Block& block, InstructionId id) {
  const Instruction& value = domain_.values[id];
  if (!is_shared_out(value)) return;
  const Register& held = registers_.at(id, Part::Body);
  const auto [factor, term] = stretch(states_.at(id).totals, value);
  append_in_time(
      block, value, held.nest,
      {{Assign{factor, text(factor, " * ", own_factor(id))}},
       {Assign{term, text("op_fma(", own_factor(id), ", ", term, ", ", registers_.place(held), ')')}}});
}

void Combining::finish_recurrence(Block& block, InstructionId id) {
  const Instruction& value = domain_.values[id];
  const State& arrays = states_.at(id);
  const Register& held = registers_.at(id, Part::Body);
  std::string state = text(arrays.carry, '[', coordinates_.element(kept_nest(value)), ']');
  if (is_shared_out(value)) {
    const auto advanced = [&](const std::string& array) {
      const auto [factor, term] = stretch(array, value);
      return text("advance(", factor, ", ", term, ", ", state, ')');
    };
    const std::string at_run = stretch(arrays.before, value).second;
    append_in_time(block, value, run_nest(value),
                   {{Assign{at_run, advanced(arrays.before)}}, {Assign{state, advanced(arrays.totals)}}});
    state = at_run;
  }
  const std::string own = registers_.place(held);
  append_in_time(
      block, value, held.nest,
      {{Assign{state, text("op_fma(", own_factor(id), ", ", state, ", ", own, ')')}}, {Assign{own, state}}});
}

}  // namespace fusewright
