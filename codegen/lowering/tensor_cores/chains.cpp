// The serial loop. The inner product has its thin operand as the instruction's rows, so that a lane ends up
// with adjacent terms of one column. That is just how the outer product takes its weights.
#include "codegen/lowering/tensor_cores/chains.h"

#include <algorithm>
#include <utility>

#include "scheduler/hardware.h"

namespace fusewright {
namespace {

// The largest weight in float16. Its lower half then underflows only where a normalised weight would.
constexpr double kLargestHalfWeight = 0x1p15;

const Expr kInnerChunk = var("c");  // the loop variables
const Expr kRowSlot = var("r");
const Expr kColumnTile = var("j");
const Expr kOwnTerm = var("k");

Statement registers_of(const CType& type, const Expr& array, std::vector<int> extents,
                       bool is_zeroed = false) {
  using enum DeclareArray::Storage;
  return DeclareArray{is_zeroed ? ZeroedRegisters : Registers, type, array, std::move(extents)};
}

}  // namespace

Expr OnlineFormulas::lifted(const Expr& score, const Expr& max) const {
  const Combiner& combiner = how_.combiner();
  ExprArithmetic a;
  const Arithmetic::Id operand = a.add(score, DType::Float32);
  const Arithmetic::Id statistic = combiner.statistic(a, a.add(max, DType::Float32), -1);
  const Combiner::Element element{
      .operands = std::vector(combiner.operands, operand), .statistic = statistic, .rate = how_.rate};
  return a[combiner.max_weight > 0 ? combiner.lift(a, element)[0] : combiner.term(a, element)];
}

Expr OnlineFormulas::rescaled(const Expr& total, const Expr& from, const Expr& to) const {
  const Combiner& combiner = how_.combiner();
  ExprArithmetic a;
  return a[combiner.rescale(a, {.total = a.add(total, DType::Float32),
                                .old_statistic = combiner.statistic(a, a.add(from, DType::Float32), -1),
                                .new_statistic = combiner.statistic(a, a.add(to, DType::Float32), -1),
                                .rate = how_.rate})];
}

double OnlineFormulas::weight_scale(DType type) const {
  return type == DType::Float16 ? kLargestHalfWeight / how_.combiner().max_weight : 1;
}

ChainLowering::ChainLowering(const LoweringContext& lowering)
    : LoweringContext(lowering),
      chain_(*domain.chain),
      cores_(tile.tensor_cores),
      shape_(chain_shape(domain, tile)),
      inner_matrix_(lowering, plan_fragment(chain_.inner, &Product::matrix, cores_.inner_fragment)),
      inner_thin_(lowering, plan_fragment(chain_.inner, &Product::thin, cores_.inner_fragment)),
      scores_(lowering, plan_elements(chain_.outer, chain_.outer.products[0].thin, cores_.fragment.terms)),
      outer_matrix_(lowering, plan_fragment(chain_.outer, &Product::matrix, cores_.fragment)) {}

Block ChainLowering::declarations() {
  const DType type = parameters.index_type();
  const Expr part =
      shape_.cluster > 1 ? cast(type, block_index() % shape_.cluster) : coordinates.block_along(kTermDim);
  return {Let{DType::Int32, var("warp"), thread_index() / kWarpSize},
          Let{DType::Int32, var("group"), thread_index() % kWarpSize / kMmaLanes},
          Let{DType::Int32, var("lane_in_group"), thread_index() % kMmaLanes},
          Let{type, fragment_coordinate(kBatchDim), coordinates.block_along(kBatchDim)},
          Let{type, var("first_chunk"), (part.empty() ? part : part * shape_.warps) + var("warp")}};
}

// Of `count` fragments along the dimension, `covered` are loaded at a time. One past the end repeats the
// last, so that it needs no guard.
Statement ChainLowering::set_coordinate(int dim, const Expr& value, int64_t count, int64_t covered) {
  const DType type = parameters.index_type();
  if (count % covered == 0) return Let{type, fragment_coordinate(dim), value};
  return Let{type, fragment_coordinate(dim),
             call("op_min", {type}, {value, parameters.size("last", count - 1)})};
}

Block ChainLowering::for_inner_chunks(Block body) {
  return for_fragments(kInnerChunk, shape_.inner_chunks, {declare_lane_term(*this, kInnerChunk)},
                       std::move(body));
}

// Group g has adjacent rows, one in each slot. The instruction gives lane t the results of groups 2t and 2t
// + 1.
Block ChainLowering::for_inner_matrix(const Expr& chunk, Block body) {
  const Expr row = chunk * shape_.chunk_terms + var("group") * shape_.inner_slots + kRowSlot;
  return for_fragments(kRowSlot, shape_.inner_slots,
                       {set_coordinate(kRowDim, row, domain.extents[kTermDim], shape_.chunk_terms)},
                       std::move(body));
}

Block ChainLowering::for_outer_matrix(const Expr& chunk, Block body) {
  if (body.empty()) return {};
  body.insert(body.begin(), declare_lane_term(*this, chunk));
  return for_fragments(kRowSlot, shape_.row_slots,
                       {set_coordinate(kRowDim, kRowSlot * kMmaGroups + var("group"),
                                       domain.extents[kRowDim] / cores_.fragment.rows,
                                       int64_t{shape_.row_slots} * kMmaGroups)},
                       std::move(body));
}

Block ChainLowering::for_columns(Block body) {
  const Expr block = coordinates.block_along(kColumnDim);
  const Expr in_block = kColumnTile * kMmaGroups + var("group") % shape_.block_columns;
  const Expr column = block.empty() ? in_block : block * shape_.block_columns + in_block;
  return for_fragments(kColumnTile, shape_.column_tiles,
                       {set_coordinate(kColumnDim, column, domain.extents[kColumnDim], shape_.block_columns)},
                       std::move(body));
}

Block ChainLowering::for_scores(const Expr& chunk, Block body) {
  if (body.empty()) return {};
  body.insert(body.begin(), declare_lane_term(*this, chunk));
  return for_columns(std::move(body));
}

Block ChainLowering::prefetch() {
  const Expr chunk = var("chunk");
  Block step = for_inner_matrix(chunk, for_inner_chunks(inner_matrix_.prefetch()));
  step += for_outer_matrix(chunk, outer_matrix_.prefetch());
  if (cores_.early_steps == 0 || step.empty()) return {};
  const Let coordinate{parameters.index_type(), chunk, var("first_chunk") + var("step") * chunk_stride()};
  return for_fragments(var("step"), cores_.early_steps, {coordinate},
                       guarded(chunk < chunks(), std::move(step)));
}

Block ChainLowering::load(const Expr& chunk, Loads loads) {
  Block block;
  const int rounds = std::max({inner_matrix_.rounds(), scores_.rounds(), outer_matrix_.rounds()});
  for (int round = 0; round < rounds; ++round) {
    const Expr entry = kRowSlot * shape_.inner_chunks + kInnerChunk;
    if (loads.inner)
      block += for_inner_matrix(chunk, for_inner_chunks(inner_matrix_.load("a", entry, round, true)));
    if (loads.scores) block += for_scores(chunk, scores_.load("m", kColumnTile, round, false));
    if (loads.outer) block += for_outer_matrix(chunk, outer_matrix_.load("b", kRowSlot, round, true));
  }
  return block;
}

// Computes the queries once. They stay in registers.
Block ChainLowering::compute_inner_thin() {
  const int pairs = cores_.inner_fragment.terms / 2;
  const Expr entry = kColumnTile * shape_.inner_chunks + kInnerChunk;
  const Expr target = shape_.inner_sums > 1 ? var("thin")[kInnerChunk / 2][kInnerChunk % 2]
                                            : var("thin")[kInnerChunk][kColumnTile];
  Block block = {registers_of(CType("u32"), var("thin"), {shape_.thin_operands, 2, pairs}, true)};
  block += inner_thin_.declare_arrays("q", shape_.column_tiles * shape_.inner_chunks);
  for (int round = 0; round < inner_thin_.rounds(); ++round)
    block += for_columns(for_inner_chunks(inner_thin_.load("q", entry, round, false)));
  block += for_columns(for_inner_chunks(
      inner_thin_.compute("q", entry, pairs, [&](int, int, int pair) { return target[pair]; })));
  return block;
}

Block ChainLowering::inner_product() {
  const int pairs = cores_.inner_fragment.terms / 2;
  Block each = {registers_of(CType("u32"), var("matrix"), {shape_.inner_slots, pairs})};
  each += for_inner_matrix(
      var("chunk"), inner_matrix_.compute("a", kRowSlot * shape_.inner_chunks + kInnerChunk, pairs,
                                          [](int, int, int pair) { return var("matrix")[kRowSlot][pair]; }));
  each += call("multiply_fragments", {chain_.inner.products[0].type},
               {var("inner_sums")[kInnerChunk % shape_.inner_sums],
                var("thin")[kInnerChunk / shape_.inner_sums], var("matrix")});
  Block block = {
      registers_of(DType::Float32, var("inner_sums"), {shape_.inner_sums, 1, shape_.inner_slots, 4}, true)};
  block += for_inner_chunks(std::move(each));
  return block;
}

// A term past the last has the identity as its score.
Block ChainLowering::scores() {
  const int terms = cores_.fragment.terms;
  const Expr own = var("scores")[kColumnTile];
  const auto inner_sum = [&](int term) {
    const auto half = [&](int sum, const Expr& rows) {
      return var("inner_sums")[sum][0][term % shape_.inner_slots][rows * 2 + term / shape_.inner_slots];
    };
    return shape_.inner_sums > 1 ? call_op(Op::Add, {half(0, 0), half(1, 1)}) : half(0, kColumnTile);
  };
  Block each = scores_.compute_elements("m", kColumnTile, inner_sum, [&](int term) { return own[term]; });
  if (domain.extents[kTermDim] % shape_.chunk_terms != 0) {
    const Expr is_past = fragment_coordinate(kTermDim) * terms + kOwnTerm >= coordinates.extent(kTermDim);
    const Assign clear{own[kOwnTerm], identity(domain.instructions[chain_.maxima[0]])};
    each += Unrolled{kOwnTerm, terms, guarded(is_past, {clear})};
  }
  Block block = {registers_of(DType::Float32, var("scores"), {shape_.column_tiles, terms})};
  block += for_scores(var("chunk"), std::move(each));
  return block;
}

// Moves the running results to the new max, adds to the totals, and gives the weights.
Block ChainLowering::update_statistics() {
  const int terms = cores_.fragment.terms;
  const Op combine = domain.instructions[chain_.maxima[0]].op;
  const Product& outer = chain_.outer.products[0];
  const Expr score = var("scores")[kColumnTile][kOwnTerm];
  const Expr before = running_max()[kColumnTile];
  const Expr after = var("next_max")[kColumnTile];
  Block block = {register_array(DType::Float32, var("next_max"), shape_.column_tiles),
                 register_array(DType::Float32, var("decays"), shape_.column_tiles),
                 registers_of(CType("u32"), var("high"), {shape_.column_tiles, terms / 2}),
                 registers_of(CType("u32"), var("low"), {shape_.column_tiles, terms / 2})};
  block += Unrolled{
      kColumnTile,
      shape_.column_tiles,
      {Assign{after, before}, Unrolled{kOwnTerm, terms, {Assign{after, call_op(combine, {after, score})}}}}};
  block += call("combine_lanes", {functor(combine), bit_mask(kMmaLanes - 1)}, {var("next_max")});
  Block each;
  for (int number = 0; number < length(chain_.totals); ++number) {
    const OnlineFormulas formulas(domain, chain_.totals[number]);
    const Expr total = running_total(number)[kColumnTile];
    each += Assign{total, formulas.rescaled(total, before, after)};
    each +=
        Unrolled{kOwnTerm, terms, {Assign{total, call_op(Op::Add, {total, formulas.lifted(score, after)})}}};
  }
  const OnlineFormulas formulas(domain, outer.sum);
  each += register_array(DType::Float32, var("weights"), terms);
  each += Unrolled{kOwnTerm, terms, {Assign{var("weights")[kOwnTerm], formulas.lifted(score, after)}}};
  each += call("split_weights", {outer.type},
               {var("high")[kColumnTile], var("low")[kColumnTile], var("weights"),
                float_literal(formulas.weight_scale(outer.type))});
  each += Assign{var("decays")[kColumnTile], formulas.rescaled(float_literal(1), before, after)};
  each += Assign{before, after};
  block += Unrolled{kColumnTile, shape_.column_tiles, std::move(each)};
  block += call("scale_columns", {running_sums(), var("decays")});
  return block;
}

Block ChainLowering::outer_product() {
  const int rows = cores_.fragment.rows;
  const int pairs = cores_.fragment.terms / 2;
  Block block = {registers_of(CType("u32"), var("values"), {shape_.row_slots * rows, pairs})};
  block +=
      for_outer_matrix(var("chunk"), outer_matrix_.compute("b", kRowSlot, pairs, [&](int, int row, int pair) {
        return var("values")[kRowSlot * rows + row][pair];
      }));
  for (const char* half : {"high", "low"})
    block += call("multiply_fragments", {chain_.outer.products[0].type},
                  {running_sums(), var("values"), var(half)});
  return block;
}

// With prefetching, each matrix's next chunk is loaded into the registers that its product has just freed.
// Without, the two matrices take turns in the same registers.
Block ChainLowering::serial_loop() {
  const Expr end = chunks();
  Serial loop{parameters.index_type(), var("chunk"), var("first_chunk"), end, chunk_stride()};
  Block block = {Comment{"Two products on tensor cores, with running results between them"}};
  Block& scope = cores_.prefetches ? block : loop.body;
  scope += inner_matrix_.declare_arrays("a", shape_.inner_slots * shape_.inner_chunks);
  scope += scores_.declare_arrays("m", shape_.column_tiles);
  scope += outer_matrix_.declare_arrays("b", shape_.row_slots);
  if (cores_.prefetches)
    block += guarded(loop.first < end, load(loop.first, {.inner = true, .scores = true, .outer = true}));
  block += compute_inner_thin();
  block += register_array(DType::Float32, running_max(), shape_.column_tiles);
  block += call("fill", {running_max(), identity(domain.instructions[chain_.maxima[0]])});
  for (int number = 0; number < length(chain_.totals); ++number)
    block += register_array(DType::Float32, running_total(number), shape_.column_tiles, /*is_zeroed=*/true);
  block += registers_of(DType::Float32, running_sums(), {cores_.row_tiles, shape_.column_tiles, 4}, true);
  const Expr next = parenthesized(loop.variable + loop.stride);
  const auto add_loads = [&](Block loads) {
    loop.body += std::move(loads);
    loop.body += call("pin_loads");
  };
  if (!cores_.prefetches) add_loads(load(loop.variable, {.inner = true, .scores = true}));
  loop.body += inner_product();
  add_loads(cores_.prefetches ? guarded(next < end, load(next, {.inner = true}))
                              : load(loop.variable, {.outer = true}));
  loop.body += scores();
  loop.body += update_statistics();
  loop.body += outer_product();
  if (cores_.prefetches) add_loads(guarded(next < end, load(next, {.scores = true, .outer = true})));
  block += std::move(loop);
  return block;
}

}  // namespace fusewright
