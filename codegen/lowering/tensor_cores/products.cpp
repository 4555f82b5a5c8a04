#include "codegen/lowering/tensor_cores/products.h"

#include <utility>

#include "scheduler/hardware.h"

namespace fusewright {
namespace {

constexpr int kMaxUnrolledSteps = 2;  // the compiler unrolls a loop whose bound is a literal

const Expr kChunk = var("c");  // the loop variables: a thread's chunks, row slots and column tiles
const Expr kSlot = var("r");
const Expr kTile = var("j");

}  // namespace

ProductLowering::ProductLowering(const LoweringContext& lowering)
    : LoweringContext(lowering),
      cores_(tile.tensor_cores),
      shape_(tensor_core_shape(domain, tile)),
      matrix_(lowering, plan_fragment(domain, &Product::matrix, cores_.fragment)),
      thin_(lowering, plan_fragment(domain, &Product::thin, cores_.fragment)),
      prepared_(lowering, shape_, thin_) {
  matrix_.join_chunks(kChunk, shape_.row_slots);
}

Block ProductLowering::declarations() {
  const Expr warp = thread_index() / kWarpSize;
  Block block = {
      Let{DType::Int32, var("term_warp"), warp % cores_.term_warps},
      Let{DType::Int32, var("row_warp"), warp / cores_.term_warps},
      Let{DType::Int32, var("group"), thread_index() % kWarpSize / kMmaLanes},
      Let{DType::Int32, var("lane_in_group"), thread_index() % kMmaLanes},
      Let{parameters.index_type(), fragment_coordinate(kBatchDim), coordinates.block_along(kBatchDim)}};
  block += prepared_.declarations();
  return block;
}

// The body for each of the warp's chunks in this step. The condition is the same for all lanes.
Block ProductLowering::for_chunks(const Expr& step, Block body) {
  if (body.empty()) return {};
  const DType type = parameters.index_type();
  const Expr chunk = var("chunk");
  const bool is_even = shape_.chunks % shape_.step_chunks == 0;
  body.insert(body.begin(), declare_lane_term(*this, chunk));
  return for_fragments(
      kChunk, cores_.unroll,
      {Let{type, chunk, step * shape_.step_chunks + var("term_warp") * cores_.unroll + kChunk}},
      guarded(is_even ? Expr() : chunk < parameters.size("chunks", shape_.chunks), std::move(body)));
}

// Rows and columns past the end repeat the last. Their sums are never written.
Block ProductLowering::for_rows(Block body) {
  const Expr in_block = (var("row_warp") * shape_.row_slots + kSlot) * kMmaGroups + var("group");
  return for_fragments(
      kSlot, shape_.row_slots,
      {declare_fragment_coordinate(*this, kRowDim, in_block, cores_.fragment.rows, shape_.block_rows)},
      std::move(body));
}

Block ProductLowering::for_columns(Block body) {
  return for_fragments(kTile, shape_.column_tiles,
                       {declare_fragment_coordinate(*this, kColumnDim, kTile * kMmaGroups + var("group"), 1,
                                                    int64_t{shape_.column_tiles} * kMmaGroups)},
                       std::move(body));
}

// In shared memory, where there may be fewer columns than groups.
Expr ProductLowering::column_in_block() const {
  return shape_.block_columns < kMmaGroups ? var("group") % shape_.block_columns
                                           : kTile * kMmaGroups + var("group");
}

// A request brings a whole line, and holds up the loads behind it. So the block makes one for each line, in
// the order of memory, and not one for each load.
Block ProductLowering::prefetch_step(const Expr& step) {
  Block body = matrix_.prefetch(/*narrow_too=*/true);
  if (body.empty()) return {};
  const int64_t term_bytes = matrix_.stride_bytes(kTermDim);
  const int64_t row_bytes = matrix_.stride_bytes(kRowDim);
  const bool follows_terms = term_bytes <= row_bytes;
  const int terms = shape_.step_chunks * kMmaLanes;
  const int rows = shape_.block_rows / cores_.fragment.rows;
  const int64_t in_line = ceil_div(kCacheLineBytes, std::max<int64_t>(std::min(term_bytes, row_bytes), 1));
  const int64_t lines = ceil_div(follows_terms ? terms : rows, in_line);
  Serial loop{DType::Int32, var("line"), thread_index(), lines * (follows_terms ? rows : terms),
              tile.threads()};
  const Expr along = loop.variable % lines * in_line;
  const Expr across = loop.variable / lines;
  const Expr term = fragment_coordinate(kTermDim);
  loop.body += declare_fragment_coordinate(*this, kRowDim, follows_terms ? across : along,
                                           cores_.fragment.rows, shape_.block_rows);
  loop.body += Let{parameters.index_type(), term, step * terms + (follows_terms ? along : across)};
  loop.body += guarded(term < parameters.size("fragments", shape_.chunks * kMmaLanes), std::move(body));
  return {std::move(loop)};
}

Block ProductLowering::prefetch() {
  if (!cores_.starts_early) return {};
  Block block = prepared_.prefetch();
  block += prefetch_step(first_step());
  return block;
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

// The pairs of the thin operand, for one chunk.
Block ProductLowering::thin_fragments() {
  Block each;
  if (cores_.stages_thin) {
    const Expr own_step = tile.cluster() > 1 ? var("step") / tile.cluster() : var("step");
    const Expr chunk = own_step * shape_.step_chunks + var("term_warp") * cores_.unroll + kChunk;
    for (int product = 0; product < length(domain.products); ++product)
      each += prepared_.read_staged(product, chunk, column_in_block(), var("thin", product)[kTile]);
    return for_fragments(kTile, shape_.column_tiles, {}, std::move(each));
  }
  for (const InstructionId id : prepared_.statistics())
    each += Let{DType::Float32, statistic_variable(id), var("statistics", id)[kTile]};
  if (!cores_.prefetches_thin) {
    each += thin_.declare_arrays("b", 1);
    for (int round = 0; round < thin_.rounds(); ++round) each += If{{}, thin_.load("b", 0, round, false)};
  }
  each += thin_.compute("b", cores_.prefetches_thin ? kChunk * shape_.column_tiles + kTile : 0,
                        cores_.fragment.terms / 2,
                        [](int product, int, int pair) { return var("thin", product)[kTile][pair]; });
  return for_columns(std::move(each));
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
  block += thin_fragments();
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

// Waits for the block's prologue, and takes the statistics that the loop needs into registers.
Block ProductLowering::await_prologue() {
  if (cores_.stages_thin) return {call("block_barrier")};
  Block block;
  for (const InstructionId id : prepared_.statistics()) {
    if (block.empty()) block += call("block_barrier");
    block += register_array(DType::Float32, var("statistics", id), shape_.column_tiles);
    block += for_fragments(
        kTile, shape_.column_tiles, {},
        {Assign{var("statistics", id)[kTile], prepared_.read_statistic(id, column_in_block())}});
  }
  return block;
}

Block ProductLowering::serial_loop() {
  const bool is_split = divides_steps();
  const Expr steps = parameters.size("steps", shape_.steps, is_split || shape_.steps > kMaxUnrolledSteps);
  Serial loop{parameters.index_type(), var("step"), first_step(), steps,
              coordinates.block_along(kTermDim).empty()
                  ? tile.cluster()
                  : parameters.size("grid", tile.splits[kTermDim].grid, true)};
  Block block;
  loop.body += declare_loads("");
  if (cores_.prefetches) {
    const Expr next = parenthesized(loop.variable + loop.stride);
    block += declare_loads("next_");
    block += guarded(is_split ? first_step() < steps : Expr(), load_step("next_", first_step()));
    loop.body += for_fragments(kChunk, cores_.unroll * shape_.row_slots, {},
                               matrix_.copy_arrays("a", "next_a", kChunk));
    if (cores_.prefetches_thin)
      loop.body += for_fragments(kChunk, cores_.unroll * shape_.column_tiles, {},
                                 thin_.copy_arrays("b", "next_b", kChunk));
    loop.body += guarded(next < steps, load_step("next_", next));
  } else {
    loop.body += load_step("", loop.variable);
  }
  loop.body += call("pin_loads");
  loop.body += for_chunks(loop.variable, multiply());
  block += await_prologue();
  block += std::move(loop);
  return block;
}

// The warps add their sums in a fixed order. Each thread then takes those of its results, and their
// statistics.
Block ProductLowering::add_over_warps() {
  Block block;
  Block collect;
  const auto in_block = [&](const Register& held, int dim) {
    const Expr slot = coordinates.entry(held.nest.only(slot_level(dim)));
    return parenthesized(slot * tile.splits[dim].threads + coordinates.thread_along(dim));
  };
  const auto take = [&](const Register& held, const Expr& is_in_block, const Expr& value) {
    collect +=
        register_array(DType::Float32, held.variable, coordinates.entries(held.nest), /*is_zeroed=*/true);
    collect += coordinates.loops(held.nest, guarded(is_in_block, {Assign{registers.current(held), value}}));
  };
  for (int product = 0; product < length(domain.products); ++product) {
    const Expr shared = var("warp_sums", product);
    block += shared_array(DType::Float32, shared, cores_.term_warps * shape_.warp_sums());
    block += call("publish_sums", {cores_.fragment.rows, shape_.block_columns, shape_.pitch()},
                  {shared + var("term_warp") * shape_.warp_sums() + var("row_warp") * shape_.warp_rows,
                   var("sums", product)});
    const Register& held = registers.define_array(domain.products[product].sum, "sum");
    const Expr column = in_block(held, kColumnDim);
    take(held, column < shape_.block_columns,
         call("sum_over_warps", {cores_.term_warps, shape_.warp_sums()},
              {shared + column * shape_.pitch() + in_block(held, kRowDim)}));
  }
  for (const InstructionId id : prepared_.statistics()) {
    const Register& held = registers.define_array(id, "reduced");
    const Expr column = contains(domain.instructions[id].dims, kColumnDim) ? in_block(held, kColumnDim) : 0;
    take(held, column < shape_.block_columns, prepared_.read_statistic(id, column));
  }
  block += call("block_barrier");
  block += std::move(collect);
  return block;
}

Block ProductLowering::sums(Collectives& collectives) {
  Block block = {Comment{"The sums of products, on tensor cores"}};
  for (int product = 0; product < length(domain.products); ++product) {
    block += DeclareArray{DeclareArray::Storage::ZeroedRegisters,
                          DType::Float32,
                          var("sums", product),
                          {cores_.row_tiles, shape_.column_tiles, 4}};
  }
  block += serial_loop();
  block += add_over_warps();
  std::vector<InstructionId> sums;
  for (const Product& product : domain.products) sums.push_back(product.sum);
  collectives.combine(block, sums, false);  // over the cluster, if there is one
  return block;
}

}  // namespace fusewright
