#include "codegen/lowering/products.h"

#include <utility>

#include "scheduler/hardware.h"

namespace fusewright {
namespace {

constexpr int kMaxUnrolledSteps = 2;  // the compiler unrolls a loop whose bound is a literal

const Expr kChunk = var("c");  // the loop variables: a thread's chunks, row slots and column tiles
const Expr kSlot = var("r");
const Expr kTile = var("j");

Block unrolled(const Expr& variable, int count, Block body) {
  if (body.empty()) return {};
  return {Unrolled{variable, count, std::move(body)}};
}

Block with(Statement first, Block rest) {
  if (!rest.empty()) rest.insert(rest.begin(), std::move(first));
  return rest;
}

}  // namespace

ProductLowering::ProductLowering(const LoweringContext& lowering)
    : LoweringContext(lowering),
      cores_(tile.tensor_cores),
      shape_(tensor_core_shape(domain, tile)),
      matrix_(lowering, plan_fragment(domain, &Product::matrix, cores_.fragment)),
      thin_(lowering, plan_fragment(domain, &Product::thin, cores_.fragment)) {}

Block ProductLowering::declarations() {
  const Expr warp = thread_index() / kWarpSize;
  return {Let{DType::Int32, var("term_warp"), warp % cores_.term_warps},
          Let{DType::Int32, var("row_warp"), warp / cores_.term_warps},
          Let{DType::Int32, var("group"), thread_index() % kWarpSize / kMmaLanes},
          Let{DType::Int32, var("lane_in_group"), thread_index() % kMmaLanes},
          Let{parameters.index_type(), fragment_coordinate(kBatchDim), coordinates.block_along(kBatchDim)}};
}

// The number of a fragment of this width, from its number in the block. One past the end repeats the last, so
// that it needs no guard; its sums are never written.
Expr ProductLowering::clamped(const Expr& coordinate, int dim, int width, int64_t per_block) {
  const Expr block = coordinates.block_along(dim);
  Expr own = block.empty() ? coordinate : block * (tile.splits[dim].per_block() / width) + coordinate;
  if (domain.extents[dim] % per_block == 0 && !parameters.is_dynamic()) return own;
  const Expr last = parameters.size("last", domain.extents[dim] / width - 1);
  return call("op_min", {parameters.index_type()}, {own, last});
}

// The body for each of the warp's chunks in this step. The condition is the same for all lanes.
Block ProductLowering::for_chunks(const Expr& step, Block body) {
  if (body.empty()) return {};
  const DType type = parameters.index_type();
  const Expr chunk = var("chunk");
  const bool is_even = shape_.chunks % shape_.step_chunks == 0;
  Block each = {Let{type, chunk, step * shape_.step_chunks + var("term_warp") * cores_.unroll + kChunk}};
  each += guarded(is_even ? Expr() : chunk < parameters.size("chunks", shape_.chunks),
                  with(Let{type, fragment_coordinate(kTermDim), chunk * kMmaLanes + var("lane_in_group")},
                       std::move(body)));
  return unrolled(kChunk, cores_.unroll, std::move(each));
}

Block ProductLowering::for_rows(Block body) {
  const Expr in_block = (var("row_warp") * shape_.row_slots + kSlot) * kMmaGroups + var("group");
  const Expr row = clamped(in_block, kRowDim, cores_.fragment.rows, shape_.block_rows);
  return unrolled(kSlot, shape_.row_slots,
                  with(Let{parameters.index_type(), fragment_coordinate(kRowDim), row}, std::move(body)));
}

Block ProductLowering::for_columns(Block body) {
  const Expr column =
      clamped(kTile * kMmaGroups + var("group"), kColumnDim, 1, int64_t{shape_.column_tiles} * kMmaGroups);
  return unrolled(
      kTile, shape_.column_tiles,
      with(Let{parameters.index_type(), fragment_coordinate(kColumnDim), column}, std::move(body)));
}

Block ProductLowering::prefetch() {
  if (!cores_.starts_early) return {};
  Block block = for_chunks(first_step(), for_rows(matrix_.prefetch()));
  if (block.empty() || coordinates.block_along(kTermDim).empty()) return block;
  return guarded(first_step() < parameters.size("steps", shape_.steps, true), std::move(block));
}

// The arrays of what a step loads at once. Their names start with the prefix.
Block ProductLowering::declare_loads(const std::string& prefix) const {
  Block block = matrix_.declare_arrays(prefix + "a", cores_.unroll * shape_.row_slots);
  if (cores_.prefetches_thin)
    block += thin_.declare_arrays(prefix + "b", cores_.unroll * shape_.column_tiles);
  return block;
}

Block ProductLowering::load_step(const std::string& prefix, const Expr& step) {
  Block block;
  for (int round = 0; cores_.prefetches_thin && round < thin_.rounds(); ++round)
    block += for_chunks(
        step, for_columns(thin_.load(prefix + "b", kChunk * shape_.column_tiles + kTile, round, false)));
  for (int round = 0; round < matrix_.rounds(); ++round)
    block += for_chunks(step,
                        for_rows(matrix_.load(prefix + "a", kChunk * shape_.row_slots + kSlot, round, true)));
  return block;
}

// One chunk.
Block ProductLowering::multiply() {
  const int pairs = cores_.fragment.terms / 2;
  Block block;
  for (int product = 0; product < length(domain.products); ++product) {
    const auto pairs_of = [&](const char* stem, int count) {
      return DeclareArray{DeclareArray::Storage::Registers, CType("u32"), var(stem, product), {count, pairs}};
    };
    block += pairs_of("matrix", shape_.row_slots * cores_.fragment.rows);
    block += pairs_of("thin", shape_.column_tiles);
  }
  Block each;
  if (!cores_.prefetches_thin) {
    each += thin_.declare_arrays("b", 1);
    for (int round = 0; round < thin_.rounds(); ++round) each += If{{}, thin_.load("b", 0, round, false)};
  }
  each += thin_.compute("b", cores_.prefetches_thin ? kChunk * shape_.column_tiles + kTile : 0, pairs,
                        [](int product, int, int pair) { return var("thin", product)[kTile][pair]; });
  block += for_columns(std::move(each));
  block += for_rows(
      matrix_.compute("a", kChunk * shape_.row_slots + kSlot, pairs, [&](int product, int row, int pair) {
        return var("matrix",
                   product)[cores_.fragment.rows == 1 ? kSlot : kSlot * cores_.fragment.rows + row][pair];
      }));
  for (int product = 0; product < length(domain.products); ++product) {
    block += call("multiply_fragments", {domain.products[product].type},
                  {var("sums", product), var("matrix", product), var("thin", product)});
  }
  return block;
}

Block ProductLowering::serial_loop() {
  const bool is_split = !coordinates.block_along(kTermDim).empty();
  const Expr steps = parameters.size("steps", shape_.steps, is_split || shape_.steps > kMaxUnrolledSteps);
  Serial loop{parameters.index_type(), var("step"), first_step(), steps,
              is_split ? parameters.size("grid", tile.splits[kTermDim].grid, true) : 1};
  Block block;
  loop.body += declare_loads("");
  if (cores_.prefetches) {
    const Expr next = parenthesized(loop.variable + loop.stride);
    block += declare_loads("next_");
    block += guarded(is_split ? first_step() < steps : Expr(), load_step("next_", first_step()));
    loop.body +=
        unrolled(kChunk, cores_.unroll * shape_.row_slots, matrix_.copy_arrays("a", "next_a", kChunk));
    if (cores_.prefetches_thin)
      loop.body +=
          unrolled(kChunk, cores_.unroll * shape_.column_tiles, thin_.copy_arrays("b", "next_b", kChunk));
    loop.body += guarded(next < steps, load_step("next_", next));
  } else {
    loop.body += load_step("", loop.variable);
  }
  loop.body += call("pin_loads");
  loop.body += for_chunks(loop.variable, multiply());
  block += std::move(loop);
  return block;
}

// The warps add their sums in a fixed order.
Block ProductLowering::add_over_warps() {
  Block block;
  Block collect;
  for (int product = 0; product < length(domain.products); ++product) {
    const Expr shared = var("warp_sums", product);
    block += shared_array(DType::Float32, shared, cores_.term_warps * shape_.warp_sums());
    block += call("publish_sums", {cores_.fragment.rows, shape_.block_columns, shape_.pitch()},
                  {shared + var("term_warp") * shape_.warp_sums() + var("row_warp") * shape_.warp_rows,
                   var("sums", product)});
    const Register& held = registers.define_array(domain.products[product].sum, "sum");
    const auto in_block = [&](int dim) {
      const Expr slot = coordinates.entry(held.nest.only(slot_level(dim)));
      return parenthesized(slot * tile.splits[dim].threads + coordinates.thread_along(dim));
    };
    const Expr sum = call("sum_over_warps", {cores_.term_warps, shape_.warp_sums()},
                          {shared + in_block(kColumnDim) * shape_.pitch() + in_block(kRowDim)});
    collect +=
        register_array(DType::Float32, held.variable, coordinates.entries(held.nest), /*is_zeroed=*/true);
    collect += coordinates.loops(held.nest, guarded(in_block(kColumnDim) < shape_.block_columns,
                                                    {Assign{registers.current(held), sum}}));
  }
  block += call("block_barrier");
  block += std::move(collect);
  return block;
}

Block ProductLowering::sums() {
  Block block = {Comment{"The sums of products, on tensor cores"}};
  for (int product = 0; product < length(domain.products); ++product) {
    block += DeclareArray{DeclareArray::Storage::ZeroedRegisters,
                          DType::Float32,
                          var("sums", product),
                          {cores_.row_tiles, shape_.column_tiles, 4}};
  }
  block += serial_loop();
  block += add_over_warps();
  return block;
}

}  // namespace fusewright
