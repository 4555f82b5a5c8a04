// The merges after a chain's loop. A thread has one column and a few rows. It reads every part's results for
// them from shared memory, and adds those in a fixed order.
#include <functional>
#include <utility>

#include "codegen/lowering/tensor_cores/chains.h"

namespace fusewright {
namespace {

const Expr kPart = var("part");  // the loop variables
const Expr kMergedRow = var("u");

class ChainMerge : LoweringContext {
 public:
  ChainMerge(const LoweringContext& lowering, Collectives& collectives)
      : LoweringContext(lowering),
        collectives_(collectives),
        chain_(*domain.chain),
        outer_(chain_.outer.products[0]),
        shape_(chain_shape(domain, tile)),
        row_threads_(tile.splits[kRowDim].threads),
        statistics_(1 + length(chain_.totals)) {}

  Block run() {
    Block block = {Comment{"The warps merge their results"},
                   Let{DType::Int32, var("own_row"), thread_index() % row_threads_},
                   Let{DType::Int32, var("own_column"), thread_index() / row_threads_}};
    block += over_warps();
    if (shape_.cluster > 1) block += over_cluster();
    block += define_registers(shape_.cluster > 1 ? "cluster" : "block");
    return block;
  }

 private:
  // Statistic 0 is the max, and the totals follow. A level's are in `<level>_statistics`.
  Expr place_of(const Expr& buffer, const Expr& part, int statistic, const Expr& column) const {
    return buffer + (part * statistics_ + statistic) * shape_.block_columns + column;
  }

  // `sum` is where a part has the thread's current row, which it has only where `has_row` holds.
  Block merge(const char* level, int parts, const Expr& buffer, int rows, const Expr& sum,
              const Expr& has_row) {
    const Instruction& first = domain.instructions[chain_.maxima[0]];
    const Expr statistics = var(level, "_statistics");
    const Expr sums = var(level, "_sums");
    const auto of_part = [&](int statistic) {
      return call("shared_load", {place_of(buffer, kPart, statistic, var("own_column"))});
    };
    const auto add = [&](const Expr& total, InstructionId id, const Expr& part) {
      const Expr term = OnlineFormulas(domain, id).rescaled(part, var("part_max"), statistics[0]);
      return Assign{total, call_op(Op::Add, {total, term})};
    };
    Block each = {Let{DType::Float32, var("part_max"), of_part(0)}};
    for (int k = 1; k < statistics_; ++k) each += add(statistics[k], chain_.totals[k - 1], of_part(k));
    each += Unrolled{kMergedRow, rows,
                     guarded(has_row, {add(sums[kMergedRow], outer_.sum, call("shared_load", {sum}))})};
    return {register_array(DType::Float32, statistics, statistics_, /*is_zeroed=*/true),
            register_array(DType::Float32, sums, rows, /*is_zeroed=*/true),
            Assign{statistics[0], identity(first)},
            Unrolled{kPart, parts, {Assign{statistics[0], call_op(first.op, {statistics[0], of_part(0)})}}},
            Unrolled{kPart, parts, std::move(each)}};
  }

  Block over_warps() {
    const Expr statistics = var("warp_statistics");
    const Expr sums = var("warp_sums");
    const int per_warp = shape_.block_columns * shape_.pitch();
    Block block = {
        shared_array(DType::Float32, statistics, shape_.warps * statistics_ * shape_.block_columns),
        shared_array(DType::Float32, sums, shape_.warps * per_warp)};
    const Expr tile_number = var("j");
    const Expr column = tile_number * kMmaGroups + var("group");
    Block stores;
    for (int k = 0; k < statistics_; ++k) {
      const Expr running = k == 0 ? running_max() : running_total(k - 1);
      if (k > 0) block += call("combine_lanes", {functor(Op::Add), bit_mask(kMmaLanes - 1)}, {running});
      stores += call("shared_store", {place_of(statistics, var("warp"), k, column), running[tile_number]});
    }
    block +=
        Unrolled{tile_number, shape_.column_tiles,
                 guarded(equal(var("lane_in_group"), 0) && column < shape_.block_columns, std::move(stores))};
    block += call("publish_sums", {1, shape_.block_columns, shape_.pitch()},
                  {sums + var("warp") * per_warp, running_sums()});
    block += call("block_barrier");
    const Expr row = kMergedRow * row_threads_ + var("own_row");
    const Expr sum = sums + kPart * per_warp + var("own_column") * shape_.pitch() +
                     call("published_row", {tile.tensor_cores.fragment.rows}, {row});
    block += merge("block", shape_.warps, statistics, shape_.merged_rows, sum,
                   shape_.merged_rows * row_threads_ > shape_.rows ? row < shape_.rows : Expr());
    return block;
  }

  // Row u of each thread goes to the same thread of block u % cluster, and the statistics go to all blocks.
  Block over_cluster() {
    const int slots = tile.splits[kRowDim].unroll;
    const int per_peer = slots * tile.threads();
    const Expr statistics = var("peer_statistics");
    const Expr sums = var("peer_sums");
    const Expr rank = var("rank");
    const Expr mbarrier = collectives_.new_mbarrier();
    Block block = {
        Comment{"The blocks of the cluster merge their results"},
        shared_array(DType::Float32, statistics, shape_.cluster * statistics_ * shape_.block_columns),
        shared_array(DType::Float32, sums, shape_.cluster * per_peer),
        Let{DType::Int32, rank, block_index() % shape_.cluster}};
    collectives_.wait_for_cluster(block);
    const Expr target =
        sums + rank * per_peer + kMergedRow / shape_.cluster * tile.threads() + thread_index();
    block += Unrolled{kMergedRow,
                      shape_.merged_rows,
                      {call("send_to_peer",
                            {target, kMergedRow % shape_.cluster, var("block_sums")[kMergedRow], mbarrier})}};
    const Expr peer = kPart * row_threads_ + var("own_row");
    Block sends;
    for (int k = 0; k < statistics_; ++k) {
      sends += call("send_to_peer", {place_of(statistics, rank, k, var("own_column")), peer,
                                     var("block_statistics")[k], mbarrier});
    }
    block += Unrolled{kPart, static_cast<int>(ceil_div(shape_.cluster, row_threads_)),
                      guarded(peer < shape_.cluster, std::move(sends))};
    const Expr own_slots = var("own_slots");
    block +=
        Let{DType::Int32, own_slots, (Expr(shape_.merged_rows + shape_.cluster - 1) - rank) / shape_.cluster};
    const Expr floats = own_slots * tile.threads() + statistics_ * shape_.block_columns;
    block += call("wait_mbarrier", {mbarrier, floats * (shape_.cluster * size_of(DType::Float32)), 0});
    block +=
        merge("cluster", shape_.cluster, statistics, slots,
              sums + kPart * per_peer + kMergedRow * tile.threads() + thread_index(), kMergedRow < own_slots);
    return block;
  }

  Block define_registers(const char* level) {
    Block block;
    const auto define = [&](InstructionId id, const std::function<Expr(const Expr& slot)>& value) {
      const Register& held = registers.define_array(id, "result");
      const Expr slot = coordinates.entry(held.nest.only(slot_level(kRowDim)));
      block += register_array(DType::Float32, held.variable, coordinates.entries(held.nest));
      block += coordinates.loops(held.nest, {Assign{registers.current(held), value(slot)}});
    };
    const Expr statistics = var(level, "_statistics");
    for (const InstructionId id : chain_.maxima) define(id, [&](const Expr&) { return statistics[0]; });
    for (int k = 1; k < statistics_; ++k)
      define(chain_.totals[k - 1], [&](const Expr&) { return statistics[k]; });
    const double scale = OnlineFormulas(domain, outer_.sum).weight_scale(outer_.type);
    define(outer_.sum, [&](const Expr& slot) {
      const Expr sum = var(level, "_sums")[slot];
      return scale == 1 ? sum : call_op(Op::Mul, {sum, float_literal(1 / scale)});
    });
    return block;
  }

  Collectives& collectives_;
  const Chain& chain_;
  const Product& outer_;
  ChainShape shape_;
  int row_threads_;
  int statistics_;
};

}  // namespace

Block merge_chain_results(const LoweringContext& lowering, Collectives& collectives) {
  return ChainMerge(lowering, collectives).run();
}

}  // namespace fusewright
