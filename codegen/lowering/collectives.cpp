#include "codegen/lowering/collectives.h"

#include <algorithm>
#include <bit>

#include "ir/support/error.h"
#include "scheduler/tiling/collectives.h"
#include "scheduler/tiling/pass_groups.h"

namespace fusewright {
namespace {

std::string mask_text(unsigned mask) {
  std::string digits;
  for (; mask != 0; mask /= 2) digits.insert(digits.begin(), mask % 2 == 0 ? '0' : '1');
  return digits.empty() ? "0" : "0b" + digits;
}

std::string apply(Op op, const std::string& first, const std::string& second) {
  return text("op_", info(op).name, '(', first, ", ", second, ')');
}

std::string stem_of(const Instruction& value) {
  if (value.kind == InstructionKind::Scan) return "scan";
  if (value.kind == InstructionKind::Count) return "count";
  if (value.op == Op::Add) return "sum";
  return value.pivot != kNoInstruction ? "first" : std::string(info(value.op).name);
}

}  // namespace

std::string functor(Op op) {
  switch (op) {
    case Op::Add: return "Add";
    case Op::Mul: return "Mul";
    case Op::Min: return "Min";
    case Op::Max: return "Max";
    case Op::LogAddExp: return "LogAddExp";
    default: fail(ErrorKind::Internal, "internal error: nothing combines by ", info(op).name);
  }
}

std::string Combining::identity(InstructionId id) const {
  const Instruction& value = domain_.values[id];
  return literal(identity_of(value.op, value.dtype), value.dtype);
}

Nest Combining::kept_nest(const Instruction& value) const {
  return coordinates_.nest_over(value.loop_dims & ~value.across, Part::Body);
}

// One element for each run of neighbours that a thread scans alone.
Nest Combining::run_nest(const Instruction& scan) const {
  return coordinates_.nest_over(scan.loop_dims, Part::Body).only(~lane_level(std::countr_zero(scan.across)));
}

std::string Combining::declare_array(Block& block, std::string name, DType type, const Nest& nest,
                                     Scalar initial) const {
  const bool is_zero = initial.bits(type) == 0;
  block.push_back({Declare{Storage::Register, register_type(type), name, is_zero ? "{}" : "",
                           coordinates_.elements(nest)}});
  if (!is_zero) block.push_back({Invoke{"fill", {}, {name, literal(initial, type)}}});
  return name;
}

void Combining::declare_carried(Block& block, InstructionId id) {
  const Instruction& value = domain_.values[id];
  const Scalar start = is_recurrence(value) ? Scalar() : identity_of(value.op, value.dtype);
  State& state = states_[id];
  if (value.kind == InstructionKind::Scan) {
    state.carry = declare_array(block, registers_.new_name("carry"), value.dtype, kept_nest(value), start);
    return;
  }
  const Register& held = registers_.define_array(id, stem_of(value));
  declare_array(block, held.name, value.dtype, held.nest, start);
  if (value.pivot == kNoInstruction || !spans_loop(value, tile_.serial)) return;
  const DType pivot_type = domain_.values[value.pivot].dtype;
  state.last_pivot = declare_array(block, registers_.new_name("pivot"), pivot_type, held.nest,
                                   identity_of(centre_op(value.reducer), pivot_type));
  if (value.count == kNoInstruction) return;
  state.last_count =
      declare_array(block, registers_.new_name("counted"), domain_.values[value.count].dtype, {}, {});
}

void Combining::declare(Block& block, InstructionId id) {
  const Instruction& value = domain_.values[id];
  if (!contains(value.across, tile_.serial)) declare_carried(block, id);
  if (value.kind != InstructionKind::Scan) return;
  const Register& held = registers_.define_array(id, stem_of(value));
  declare_array(block, held.name, value.dtype, held.nest, {});
  if (is_recurrence(value)) return declare_recurrence(block, id);
  const Scalar start = identity_of(value.op, value.dtype);
  states_[id].totals =
      declare_array(block, registers_.new_name("totals"), value.dtype, run_nest(value), start);
  states_[id].before =
      declare_array(block, registers_.new_name("before"), value.dtype, run_nest(value), start);
}

void Combining::repivot(Block& block, InstructionId id) {
  const Instruction& value = domain_.values[id];
  const State& state = states_.at(id);
  const Register& held = registers_.at(id, Part::Body);
  const std::string last = text(state.last_pivot, '[', coordinates_.element(held.nest), ']');
  const std::string pivot = registers_.read(value.pivot, Part::Body);
  const std::string arguments = text(registers_.place(held), ", ", last, ", ", pivot);
  std::string moved = text("repivot_position(", arguments, ", ", identity(id), ')');
  if (value.reducer == Reducer::MaxSumExp) moved = text("repivot_exponentials(", arguments, ')');
  if (value.reducer == Reducer::SumSquares)
    moved = text("repivot_squares(", arguments, ", ", state.last_count, "[0])");
  coordinates_.append_loops(block, held.nest,
                            {{Assign{registers_.place(held), moved}}, {Assign{last, pivot}}});
  if (value.count != kNoInstruction)
    block.push_back({Assign{state.last_count + "[0]", registers_.read(value.count, Part::Body)}});
}

void Combining::accumulate(Block& block, InstructionId id, Part part) {
  const Instruction& value = domain_.values[id];
  const std::string own = registers_.place(registers_.at(id, part));
  const std::string term = value.kind == InstructionKind::Count ? literal(Scalar::integer(1), value.dtype)
                                                                : registers_.read(value.operands[0], part);
  if (is_recurrence(value)) {
    block.push_back({Assign{own_factor(id), term}});
    block.push_back({Assign{own, registers_.read(value.operands[1], part)}});
  } else if (value.kind == InstructionKind::Scan) {
    const std::string total = text(states_.at(id).totals, '[', coordinates_.element(run_nest(value)), ']');
    block.push_back({Assign{total, apply(value.op, total, term)}});
    block.push_back({Assign{own, total}});
  } else if (value.sums_products) {
    block.push_back(
        {Assign{own, text("op_fma(", term, ", ", registers_.read(value.operands[1], part), ", ", own, ')')}});
  } else {
    block.push_back({Assign{own, apply(value.op, own, term)}});
  }
}

void Combining::open_cluster(Block& block) const {
  if (tile_.cluster() == 1) return;
  block.push_back({Declare{Storage::Shared, "u64", "mailboxes", "", std::max(mbarriers_, 1)}});
  block.push_back({Invoke{"init_mbarriers", {}, {"mailboxes", text(mbarriers_)}}});
  block.push_back({Invoke{"cluster_arrive"}});
}

std::string Combining::turn_name() const { return text("turn", loops_); }

void Combining::end_loop(Block& before, Block& body) {
  if (std::exchange(takes_turns_, false)) {
    before.push_back({Declare{Storage::Register, "u32", turn_name(), "0"}});
    body.push_back({Assign{turn_name(), turn_name() + " + 1"}});
  }
  ++loops_;
}

void Combining::await_cluster(Block& block) {
  if (tile_.cluster() > 1 && !std::exchange(cluster_has_started_, true))
    block.push_back({Invoke{"cluster_wait"}});
}

void Combining::combine(Block& block, const std::vector<InstructionId>& ids, bool in_loop) {
  int rounds = 0;
  for (const InstructionId id : ids) {
    const Instruction& value = domain_.values[id];
    const Collective exchange = plan_collective(value, tile_);
    rounds = std::max(rounds, exchange.rounds);
    if (is_recurrence(value)) join_runs(block, id);
    if (exchange.lanes == 0) continue;
    const std::vector<std::string> how = {is_recurrence(value) ? direction() : functor(value.op),
                                          mask_text(exchange.lanes)};
    if (value.kind == InstructionKind::Scan) {
      block.push_back({Invoke{is_recurrence(value) ? "join_lanes" : "scan_lanes",
                              how,
                              {states_.at(id).totals, states_.at(id).before}}});
    } else {
      block.push_back({Invoke{"combine_lanes", how, {registers_.at(id, Part::Body).name}}});
    }
  }
  for (int number = 0; number < rounds; ++number) add_round(block, ids, number, in_loop);
  for (const InstructionId id : ids) {
    if (domain_.values[id].kind == InstructionKind::Scan) finish_scan(block, id);
  }
}

void Combining::add_round(Block& block, const std::vector<InstructionId>& ids, int number, bool in_loop) {
  Block collecting;
  bool meets_block = false;
  int mail_bytes = 0;
  // A fast thread may publish for the next step while a slow one still collects for this one.
  const std::string turn = in_loop ? text(" + ", turn_name(), " % 2") : "";
  const std::string box = text("mailboxes + ", mbarriers_, turn);
  takes_turns_ |= in_loop;
  for (const InstructionId id : ids) {
    const Instruction& value = domain_.values[id];
    const Collective exchange = plan_collective(value, tile_);
    if (number >= exchange.rounds) continue;
    const Round& round = exchange.round.at(number);
    const bool is_scan = value.kind == InstructionKind::Scan;
    const std::string values = is_scan ? states_.at(id).totals : registers_.at(id, Part::Body).name;
    const std::string alias = registers_.new_name("Round");
    std::string slots = registers_.new_name("slots");
    const int count = round.slots * exchange.values;
    block.push_back({Alias{alias, text("Round<", tile_.threads(), ", ", mask_text(round.agreeing), ", ",
                                       mask_text(round.apart), ", ", round.cluster, '>')}});
    const DType type = slot_type(value.dtype);
    block.push_back({Declare{Storage::Shared, register_type(type), slots, "", in_loop ? 2 * count : count}});
    if (in_loop) slots += text(turn, " * ", count);
    if (round.cluster > 1) {
      await_cluster(block);
      block.push_back({Invoke{"publish_to_cluster", {alias}, {slots, values, box}}});
      mail_bytes += count * size_of(type);
    } else {
      block.push_back({Invoke{"publish", {alias}, {slots, values}}});
      meets_block = true;
    }
    if (is_recurrence(value)) {
      collecting.push_back(
          {Invoke{"collect_stretches", {direction(), alias}, {values, states_.at(id).before, slots}}});
    } else if (is_scan) {
      collecting.push_back({Invoke{
          "collect_scan", {functor(value.op), alias}, {values, states_.at(id).before, slots, identity(id)}}});
    } else {
      collecting.push_back({Invoke{"collect", {functor(value.op), alias}, {values, slots}}});
    }
  }
  if (meets_block) block.push_back({Invoke{"block_barrier"}});
  if (mail_bytes > 0) {
    block.push_back(
        {Invoke{"await_mail", {}, {box, text(mail_bytes), in_loop ? turn_name() + " / 2" : "0"}}});
    mbarriers_ += in_loop ? 2 : 1;
  }
  append_guarded(block, "", std::move(collecting));
}

// Each run gets what precedes it: the earlier steps and slots, and the earlier threads in its own slot.
void Combining::finish_scan(Block& block, InstructionId id) {
  const Instruction& value = domain_.values[id];
  if (is_recurrence(value)) return finish_recurrence(block, id);
  const State& state = states_.at(id);
  const Register& held = registers_.at(id, Part::Body);
  const std::string run = text('[', coordinates_.element(run_nest(value)), ']');
  const std::string carry = text(state.carry, '[', coordinates_.element(kept_nest(value)), ']');
  coordinates_.append_loops(block, run_nest(value),
                            {{Assign{state.before + run, apply(value.op, carry, state.before + run)}},
                             {Assign{carry, apply(value.op, carry, state.totals + run)}}});
  const std::string own = registers_.place(held);
  coordinates_.append_loops(block, held.nest, {{Assign{own, apply(value.op, state.before + run, own)}}});
}

}  // namespace fusewright
