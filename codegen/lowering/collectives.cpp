#include "codegen/lowering/collectives.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "scheduler/tiling/collectives.h"
#include "scheduler/tiling/pass_groups.h"

namespace fusewright {
namespace {

// The stem of its variable's name.
std::string_view stem_of(const Instruction& value) {
  if (value.kind == InstructionKind::Scan) return "scan";
  if (value.kind == InstructionKind::Count) return "count";
  if (value.op == Op::Add) return "sum";
  return value.statistic != kNoInstruction ? "position" : info(value.op).name;
}

}  // namespace

const Reduce& Collectives::reduction_of(const Instruction& value) const {
  return domain_.graph[domain_.roots[value.root]].as<Reduce>();
}

Nest Collectives::kept_nest(const Instruction& value) const {
  return coordinates_.nest_over(value.loop_dims & ~value.reduced_dims, Part::Main);
}

Nest Collectives::vector_nest(const Instruction& scan) const {
  return coordinates_.nest_over(scan.loop_dims, Part::Main)
      .only(~element_level(std::countr_zero(scan.reduced_dims)));
}

void Collectives::declare_array(Block& block, const Expr& array, DType type, const Nest& nest,
                                Scalar initial) const {
  const bool is_zero = initial.bits(type) == 0;
  block += register_array(compute_type(type), array, coordinates_.entries(nest), is_zero);
  if (!is_zero) block += call("fill", {array, literal(initial, type)});
}

Expr Collectives::new_array(Block& block, std::string_view stem, DType type, const Nest& nest,
                            Scalar initial) {
  Expr array = var(registers_.new_name(stem));
  declare_array(block, array, type, nest, initial);
  return array;
}

void Collectives::declare_carried(Block& block, InstructionId id) {
  const Instruction& value = domain_.instructions[id];
  if (value.is_running_top_k()) return declare_running_top_k(block, id);
  const Scalar start = is_recurrence(value) ? Scalar() : identity_of(value.op, value.dtype);
  State& state = states_[id];
  if (value.kind == InstructionKind::Scan) {
    state.carry = new_array(block, "carry", value.dtype, kept_nest(value), start);
    return;
  }
  const Register& held = registers_.define_array(id, stem_of(value));
  declare_array(block, held.variable, value.dtype, held.nest, start);
  if (value.statistic == kNoInstruction || !spans_loop(value, tile_.serial)) return;
  const DType type = domain_.instructions[value.statistic].dtype;
  state.last_statistic =
      new_array(block, "running", type, held.nest, identity_of(reduction_of(value).combiner().combine, type));
  if (value.count != kNoInstruction)
    state.last_count = new_array(block, "counted", domain_.instructions[value.count].dtype, {}, {});
}

void Collectives::declare(Block& block, InstructionId id) {
  const Instruction& value = domain_.instructions[id];
  if (value.kind == InstructionKind::Sort) return declare_sort(block, id);
  if (!contains(value.reduced_dims, tile_.serial)) declare_carried(block, id);
  if (value.kind != InstructionKind::Scan) return;
  const Register& held = registers_.define_array(id, stem_of(value));
  declare_array(block, held.variable, value.dtype, held.nest, {});
  if (is_recurrence(value)) return declare_recurrence(block, id);
  const Scalar start = identity_of(value.op, value.dtype);
  states_[id].totals = new_array(block, "totals", value.dtype, vector_nest(value), start);
  states_[id].prefixes = new_array(block, "prefixes", value.dtype, vector_nest(value), start);
}

void Collectives::rescale(Block& block, InstructionId id) {
  const Instruction& value = domain_.instructions[id];
  const State& state = states_.at(id);
  const Register& held = registers_.at(id, Part::Main);
  const Expr own = registers_.current(held);
  const Expr from = state.last_statistic[coordinates_.entry(held.nest)];
  const Expr to = registers_.read(value.statistic, Part::Main);
  const DType type = compute_type(domain_.instructions[value.statistic].dtype);
  ExprArithmetic arithmetic;
  Combiner::Partial partial{.total = arithmetic.add(own, value.dtype),
                            .old_statistic = arithmetic.add(from, type),
                            .new_statistic = arithmetic.add(to, type),
                            .rate = reduction_of(value).rate};
  if (value.count != kNoInstruction) partial.count = arithmetic.add(cast(type, state.last_count[0]), type);
  const Arithmetic::Id rescaled = reduction_of(value).combiner().rescale(arithmetic, partial);
  block += coordinates_.loops(held.nest, {Assign{own, arithmetic[rescaled]}, Assign{from, to}});
  if (value.count != kNoInstruction)
    block += Assign{state.last_count[0], registers_.read(value.count, Part::Main)};
}

void Collectives::accumulate(Block& block, InstructionId id, Part part) {
  const Instruction& value = domain_.instructions[id];
  if (value.is_running_top_k()) return offer_key(block, id);
  const Expr own = registers_.current(registers_.at(id, part));
  const Expr term = value.kind == InstructionKind::Count ? literal(Scalar::integer(1), value.dtype)
                                                         : registers_.read(value.operands[0], part);
  if (value.kind == InstructionKind::Sort) {
    block += Assign{own, term};
  } else if (is_recurrence(value)) {
    block += Assign{current_factor(id), term};
    block += Assign{own, registers_.read(value.operands[1], part)};
  } else if (value.kind == InstructionKind::Scan) {
    const Expr total = states_.at(id).totals[coordinates_.entry(vector_nest(value))];
    block += Assign{total, call_op(value.op, {total, term})};
    block += Assign{own, total};
  } else if (value.sums_products) {
    const Expr sum = call_op(Op::Fma, {term, registers_.read(value.operands[1], part), own});
    const bool is_masked = value.guard != kNoInstruction;
    block +=
        Assign{own, is_masked ? call_op(Op::Where, {registers_.read(value.guard, part), sum, own}) : sum};
  } else {
    block += Assign{own, call_op(value.op, {own, term})};
  }
}

Block Collectives::set_up_cluster() const {
  if (tile_.cluster() == 1) return {};
  return {shared_array(CType("u64"), var("mbarriers"), std::max(mbarriers_, 1)),
          call("init_mbarriers", {var("mbarriers"), mbarriers_}), call("cluster_arrive")};
}

void Collectives::end_loop(Block& before, Block& body) {
  if (std::exchange(is_double_buffered_, false)) {
    before += Let{CType("u32"), step_counter(), 0, /*is_mutable=*/true};
    body += Assign{step_counter(), step_counter() + 1};
  }
  ++loops_;
}

void Collectives::wait_for_cluster(Block& block) {
  if (tile_.cluster() > 1 && !std::exchange(cluster_has_started_, true)) block += call("cluster_wait");
}

void Collectives::combine(Block& block, std::vector<InstructionId> ids, bool in_loop) {
  const auto is_sort = [&](InstructionId id) {
    return domain_.instructions[id].kind == InstructionKind::Sort;
  };
  for (const InstructionId id : ids) {
    if (is_sort(id)) sort_rows(block, id);
  }
  std::erase_if(ids, is_sort);
  int phases = 0;
  for (const InstructionId id : ids) {
    const Instruction& value = domain_.instructions[id];
    const Collective collective = plan_collective(value, tile_);
    phases = std::max(phases, collective.phase_count);
    if (is_recurrence(value)) compose_vectors(block, id);
    if (collective.lane_mask == 0) continue;
    const Expr lanes = bit_mask(collective.lane_mask);
    const State& state = states_[id];
    if (is_recurrence(value)) {
      block +=
          call("compose_lanes", {boolean(domain_.runs_in_reverse()), lanes}, {state.totals, state.prefixes});
    } else if (value.kind == InstructionKind::Scan) {
      block += call("scan_lanes", {functor(value.op), lanes}, {state.totals, state.prefixes});
    } else {
      block += call("combine_lanes", {functor(value.op), lanes}, {registers_.at(id, Part::Main).variable});
    }
  }
  for (int number = 0; number < phases; ++number) add_phase(block, ids, number, in_loop);
  for (const InstructionId id : ids) {
    if (domain_.instructions[id].kind == InstructionKind::Scan) finish_scan(block, id);
  }
}

// One shared-memory phase: each collective publishes its values, all wait once, and each collects.
void Collectives::add_phase(Block& block, const std::vector<InstructionId>& ids, int number, bool in_loop) {
  Block collects;
  bool needs_barrier = false;
  int cluster_bytes = 0;
  // In a loop the buffers are doubled: a fast thread may publish for the next step while a slow one still
  // collects for this one.
  const Expr parity = in_loop ? step_counter() % 2 : Expr();
  const Expr mbarrier = var("mbarriers") + mbarriers_ + parity;
  is_double_buffered_ |= in_loop;
  for (const InstructionId id : ids) {
    const Instruction& value = domain_.instructions[id];
    const Collective collective = plan_collective(value, tile_);
    if (number >= collective.phase_count) continue;
    const auto& phase = collective.phases.at(number);
    const State& state = states_[id];
    const bool is_scan = value.kind == InstructionKind::Scan;
    const Expr values = is_scan ? state.totals : registers_.at(id, Part::Main).variable;
    const std::string alias = registers_.new_name("Phase");
    const CType layout(alias);
    block += Alias{alias, CType("Phase", {tile_.threads(), bit_mask(phase.replicated_mask),
                                          bit_mask(phase.reduced_mask), phase.cluster})};
    const DType type = shared_type(value.dtype);
    const int count = phase.elements * collective.values;
    Expr buffer = var(registers_.new_name("buffer"));
    block += shared_array(compute_type(type), buffer, in_loop ? 2 * count : count);
    if (in_loop) buffer += parity * count;
    if (phase.cluster > 1) {
      wait_for_cluster(block);
      block += call("publish_to_cluster", {layout}, {buffer, values, mbarrier});
      cluster_bytes += count * size_of(type);
    } else {
      block += call("publish", {layout}, {buffer, values});
      needs_barrier = true;
    }
    if (is_recurrence(value)) {
      collects += call("collect_maps", {boolean(domain_.runs_in_reverse()), layout},
                       {values, state.prefixes, buffer});
    } else if (is_scan) {
      collects += call("collect_scan", {functor(value.op), layout},
                       {values, state.prefixes, buffer, identity(value)});
    } else {
      collects += call("collect", {functor(value.op), layout}, {values, buffer});
    }
  }
  if (needs_barrier) block += call("block_barrier");
  if (cluster_bytes > 0) {
    block += call("wait_mbarrier", {mbarrier, cluster_bytes, in_loop ? step_counter() / 2 : 0});
    mbarriers_ += in_loop ? 2 : 1;
  }
  block += std::move(collects);
}

// So far a vector's prefix covers the earlier threads in its slot. This adds the earlier slots and steps, and
// applies the prefix to each element.
void Collectives::finish_scan(Block& block, InstructionId id) {
  const Instruction& value = domain_.instructions[id];
  if (is_recurrence(value)) return finish_recurrence(block, id);
  const State& state = states_.at(id);
  const Register& held = registers_.at(id, Part::Main);
  const Nest vectors = vector_nest(value);
  const Expr prefix = state.prefixes[coordinates_.entry(vectors)];
  const Expr total = state.totals[coordinates_.entry(vectors)];
  const Expr carry = state.carry[coordinates_.entry(kept_nest(value))];
  const Expr own = registers_.current(held);
  block += coordinates_.loops(vectors, {Assign{prefix, call_op(value.op, {carry, prefix})},
                                        Assign{carry, call_op(value.op, {carry, total})}});
  block += coordinates_.loops(held.nest, {Assign{own, call_op(value.op, {prefix, own})}});
}

}  // namespace fusewright
