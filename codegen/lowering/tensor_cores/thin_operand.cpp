#include "codegen/lowering/tensor_cores/thin_operand.h"

#include <algorithm>
#include <utility>

#include "scheduler/hardware.h"

namespace fusewright {
namespace {

constexpr int kPairsPerVector = 4;

const Expr kTurn = var("turn");  // the loop variables: a team's columns, and a thread's fragments of one
const Expr kOwn = var("f");
const Expr kInTeam = var("in_team");
const Expr kTeamColumn = var("team_column");   // in the block
const Expr kStagedFragment = var("fragment");  // among those of the block's steps

}  // namespace

ThinOperandLowering::ThinOperandLowering(const LoweringContext& lowering, const TensorCoreShape& shape,
                                         FragmentLowering& thin)
    : LoweringContext(lowering),
      shape_(shape),
      teams_(domain, tile, shape),
      thin_(thin),
      statistics_(statistics_of(domain)) {}

int ThinOperandLowering::team_warps() const { return teams_.threads / kWarpSize; }

// A staged fragment is this many *words* of 16 bytes, or one of 8.
int ThinOperandLowering::fragment_words() const {
  return std::max(tile.tensor_cores.fragment.terms / 2 / kPairsPerVector, 1);
}

Block ThinOperandLowering::declarations() const {
  if (!has_teams()) return {};
  return {Let{DType::Int32, var("team"), thread_index() / teams_.threads},
          Let{DType::Int32, kInTeam, thread_index() % teams_.threads}};
}

// The body for each of the team's columns. The condition is the same for all lanes.
Block ThinOperandLowering::for_turns(Block body) {
  if (body.empty()) return {};
  body.insert(body.begin(),
              declare_fragment_coordinate(*this, kColumnDim, kTeamColumn, 1, shape_.block_columns));
  const bool is_even = shape_.block_columns % teams_.count == 0;
  return for_fragments(kTurn, teams_.turns,
                       {Let{DType::Int32, kTeamColumn, kTurn * teams_.count + var("team")}},
                       guarded(is_even ? Expr() : kTeamColumn < shape_.block_columns, std::move(body)));
}

// The body for each fragment of a column that the thread stages.
Block ThinOperandLowering::for_staged(Block body) {
  if (body.empty()) return {};
  const int per_step = shape_.step_chunks * kMmaLanes;
  const int cluster = tile.cluster();
  const Expr term = fragment_coordinate(kTermDim);
  const Expr step = parenthesized(kStagedFragment / per_step * cluster + coordinates.thread_along(kTermDim));
  Block first = {Let{DType::Int32, kStagedFragment, kOwn * teams_.threads + kInTeam},
                 Let{parameters.index_type(), term,
                     cluster == 1 ? kStagedFragment : step * per_step + kStagedFragment % per_step}};
  const int64_t fragments = shape_.chunks * kMmaLanes;
  const bool is_even =
      teams_.staged_unroll * teams_.threads * cluster == fragments && fragments % (per_step * cluster) == 0;
  return for_fragments(
      kOwn, static_cast<int>(teams_.staged_unroll), std::move(first),
      guarded(is_even ? Expr() : term < parameters.size("fragments", fragments), std::move(body)));
}

// Only the first block along the rows does so: requests for one line from all of them would queue up in L2.
Block ThinOperandLowering::prefetch() {
  Block block = tile.tensor_cores.stages_thin ? for_turns(for_staged(thin_.prefetch())) : Block();
  return block.empty() ? block : guarded(coordinates.is_first(0, dim_bit(kRowDim)), std::move(block));
}

// Each warp of the column's team has left one part.
Expr ThinOperandLowering::read_statistic(InstructionId statistic, const Expr& column) const {
  return call("combine_parts", {functor(domain.instructions[statistic].op), team_warps()},
              {var("parts", statistic) + column * team_warps()});
}

// Declares the team's column of the statistics that come before this instruction.
Block ThinOperandLowering::known_statistics(InstructionId before) const {
  Block block;
  for (const InstructionId id : statistics_) {
    if (id < before) block += Let{DType::Float32, statistic_variable(id), read_statistic(id, kTeamColumn)};
  }
  return block;
}

Block ThinOperandLowering::compute_statistic(InstructionId id) {
  const Instruction& statistic = domain.instructions[id];
  FragmentLowering fragment(*this, plan_statistic(domain, id));
  const Expr total = var("total");
  const int per_step = teams_.threads * teams_.statistic_unroll;
  Serial loop{parameters.index_type(), var("first"), 0,
              parameters.size("fragments", teams_.statistic_fragments), per_step};
  const auto for_own = [&](Block body) {
    if (body.empty()) return body;
    const Expr term = fragment_coordinate(kTermDim);
    return for_fragments(
        kOwn, teams_.statistic_unroll,
        {Let{parameters.index_type(), term, loop.variable + kOwn * teams_.threads + kInTeam}},
        guarded(teams_.statistic_fragments % per_step == 0 ? Expr() : term < loop.end, std::move(body)));
  };
  loop.body += fragment.declare_arrays("w", teams_.statistic_unroll);
  for (int round = 0; round < fragment.rounds(); ++round)
    loop.body += for_own(fragment.load("w", kOwn, round, false));
  loop.body += call("pin_loads");
  loop.body += for_own(fragment.accumulate("w", kOwn, statistic, total));

  Block turn = known_statistics(id);
  turn += Let{DType::Float32, total, identity(statistic), /*is_mutable=*/true};
  turn += std::move(loop);
  turn += call("publish_part", {functor(statistic.op)},
               {var("parts", id) + kTeamColumn * team_warps() + kInTeam / kWarpSize, total});
  Block block = {shared_array(DType::Float32, var("parts", id), shape_.block_columns * team_warps())};
  block += for_turns(std::move(turn));
  return block;
}

// The layout is [chunk][word][column][lane], so that a warp reads one contiguous run at a time.
Expr ThinOperandLowering::staged_place(int product, const Expr& chunk, const Expr& column,
                                       const Expr& lane) const {
  return var("staged_thin", first_with_thin_operand(domain, product)) +
         chunk * (fragment_words() * shape_.block_columns * kMmaLanes) + column * kMmaLanes + lane;
}

Expr ThinOperandLowering::read_staged(int product, const Expr& chunk, const Expr& column,
                                      const Expr& pairs) const {
  return call("read_pairs", {shape_.block_columns * kMmaLanes},
              {staged_place(product, chunk, column, var("lane_in_group")), pairs});
}

Block ThinOperandLowering::stage() {
  const int pairs = tile.tensor_cores.fragment.terms / 2;
  Block block;
  Block each = {DeclareArray{
      DeclareArray::Storage::Registers, CType("u32"), var("pairs"), {length(domain.products), pairs}}};
  each += thin_.compute("b", kTurn * teams_.staged_unroll + kOwn, pairs,
                        [](int product, int, int pair) { return var("pairs")[product][pair]; });
  for (int product = 0; product < length(domain.products); ++product) {
    if (first_with_thin_operand(domain, product) != product) continue;
    block +=
        shared_array(CType(pairs < kPairsPerVector ? "uint2" : "uint4"), var("staged_thin", product),
                     static_cast<int>(teams_.staged_fragments) * fragment_words() * shape_.block_columns);
    each +=
        call("stage_pairs", {shape_.block_columns * kMmaLanes},
             {staged_place(product, kStagedFragment / kMmaLanes, kTeamColumn, kStagedFragment % kMmaLanes),
              var("pairs")[product]});
  }
  Block turn = known_statistics(length(domain.instructions));
  turn += for_staged(std::move(each));
  block += for_turns(std::move(turn));
  return block;
}

// What is staged is loaded first, so that its latency overlaps that of the statistics.
Block ThinOperandLowering::prepare() {
  if (!has_teams()) return {};
  const bool stages = tile.tensor_cores.stages_thin;
  Block block = {Comment{"The thin operand"}};
  if (stages) {
    block += thin_.declare_arrays("b", teams_.turns * static_cast<int>(teams_.staged_unroll));
    for (int round = 0; round < thin_.rounds(); ++round)
      block += for_turns(for_staged(thin_.load("b", kTurn * teams_.staged_unroll + kOwn, round, false)));
    block += call("pin_loads");
  }
  for (const InstructionId id : statistics_) {
    block += compute_statistic(id);
    if (stages || id != statistics_.back()) block += call("block_barrier");
  }
  if (stages) block += stage();
  return block;
}

}  // namespace fusewright
