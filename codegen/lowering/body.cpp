// The outline of a kernel body: its coordinates, then its passes, some of them inside serial loops.
#include "codegen/lowering/body.h"

#include <optional>
#include <utility>

#include "codegen/lowering/pass.h"
#include "codegen/lowering/tensor_cores/chains.h"
#include "codegen/lowering/tensor_cores/products.h"
#include "ir/printer.h"
#include "scheduler/hardware.h"
#include "scheduler/plan_text.h"
#include "scheduler/tiling/early_start.h"

namespace fusewright {
namespace {

class BodyLowering {
 public:
  BodyLowering(const Body& body, const BodyOptions& options)
      : domain_(*body.domain),
        tile_(body.tile),
        options_(options),
        parameters_(body, options.form, options.is_dependent_launch),
        coordinates_(body, parameters_),
        registers_(body, parameters_, coordinates_),
        collectives_(body, coordinates_, registers_),
        lowering_{domain_, tile_, parameters_, coordinates_, registers_},
        accesses_(lowering_) {}

  const Parameters& parameters() const { return parameters_; }

  Block run() {
    Block body;
    coordinates_.declare(body, options_.is_member ? var("block_index") : cluster_number());
    std::optional<ProductLowering> products;
    std::optional<ChainLowering> chain;
    if (domain_.chain) {
      body += chain.emplace(lowering_).declarations();
    } else if (domain_.for_tensor_cores) {
      body += products.emplace(lowering_).declarations();
    }
    if (options_.waits)
      body += dependent_launch(chain ? chain->prefetch() : products ? products->prefetch() : start_early());
    if (products) body += products->prologue();
    for (const PassGroup& group : group_passes(domain_, tile_)) {
      if (group.loops && chain) {
        body += chain->serial_loop();
        body += merge_chain_results(lowering_, collectives_);
      } else if (group.loops && products) {
        body += products->sums(collectives_);
      } else if (group.loops) {
        lower_loop(body, group);
      } else {
        lower_passes(body, group);
      }
    }
    collectives_.wait_for_cluster(body);
    Block whole;
    for (const auto& strategy : accesses_.all()) whole += strategy->declarations();
    whole += collectives_.set_up_cluster();
    whole += std::move(body);
    return whole;
  }

 private:
  // The number of the cluster, or of the block if there are no clusters.
  Expr cluster_number() const {
    const Expr block = tile_.backwards ? parenthesized(var("gridDim.x") - 1 - block_index()) : block_index();
    return tile_.cluster() > 1 ? block / tile_.cluster() : block;
  }

  // The step that the loop takes when its variable is `count`. Where the order is free, successive loops
  // alternate in direction, so that each starts with what the one before left in the cache.
  Expr step_at(const Serial& loop, const Expr& count) const {
    const bool is_free = domain_.scanned_dims() == 0 && domain_.order == Order::Free;
    const bool is_backwards = is_free ? tile_.backwards == (loops_ % 2 == 0) : domain_.runs_in_reverse();
    return is_backwards ? parenthesized(loop.end - 1 - count) : count;
  }

  // Asks L2 for the block's first loads. An offset that is out of range, or fails its guard, may lie outside
  // the tensor, so the helper tests each against the span.
  Block start_early() {
    if (tile_.early_blocks == 0) return {};
    If early{cast(DType::Int32, block_index()) < parameters_.size("early_blocks", tile_.early_blocks, true)};
    if (tile_.serial >= 0) {
      const Serial loop = coordinates_.serial_loop();
      coordinates_.declare_step(early.body, step_at(loop, loop.first));
    }
    for (const auto& [id, offset, vector_bytes] : early_loads(domain_, tile_)) {
      const int tensor = domain_.instructions[id].tensor;
      const Nest nest{Coordinates::levels_of(offset)};
      const Expr in_range = coordinates_.in_range(nest);
      const Expr at = coordinates_.index(offset);
      const Expr span = parameters_.span(domain_.tensors[tensor]);
      const int64_t step = std::min<int64_t>(next_power_of_two(vector_bytes), kCacheLineBytes);
      early.body += coordinates_.loops(
          nest, guarded(in_range, {call("prefetch_line", {step}, {parameters_.tensor(tensor), at, span})}));
    }
    return {std::move(early)};
  }

  void lower_passes(Block& block, const PassGroup& group) {
    for (const Pass& pass : group.passes) {
      block += Comment{text("Pass ", ++passes_, ": ", purpose(pass))};
      lower_pass(lowering_, accesses_, collectives_, block, pass, group.loops);
    }
  }

  // For the comment that opens a pass.
  std::string purpose(const Pass& pass) const {
    std::vector<std::string> results;
    for (const InstructionId id : pass.sinks) {
      const Instruction& sink = domain_.instructions[id];
      if (sink.kind == InstructionKind::Count) continue;
      const bool is_online = sink.statistic != kNoInstruction;
      const std::string name = operation_name(domain_.graph[domain_.roots[sink.root]]);
      results.push_back(sink.writes() ? "write " + parameters_.tensor(sink.tensor).name()
                                      : name + (is_online ? ", online" : ""));
    }
    return results.empty() ? "loop invariants" : join(results, "; ");
  }

  void lower_loop(Block& block, const PassGroup& group) {
    std::vector<InstructionId> spanning;  // accumulated over all steps, and combined after the loop
    for (const Pass& pass : group.passes) {
      for (const InstructionId id : pass.sinks) {
        const Instruction& sink = domain_.instructions[id];
        if (sink.writes() || !contains(sink.reduced_dims, tile_.serial)) continue;
        collectives_.declare_carried(block, id);
        if (spans_loop(sink, tile_.serial) && sink.statistic == kNoInstruction) spanning.push_back(id);
      }
    }
    Serial loop = coordinates_.serial_loop();
    coordinates_.declare_step(loop.body, step_at(loop, loop.variable));
    for (const auto& strategy : accesses_.all()) strategy->cross_loop_boundary();
    if (!group.prefetched.empty()) prefetch(block, loop, group.prefetched);
    collectives_.wait_for_cluster(block);
    lower_passes(loop.body, group);
    for (const auto& strategy : accesses_.all()) strategy->cross_loop_boundary();
    collectives_.end_loop(block, loop.body);
    block += std::move(loop);
    collectives_.combine(block, spanning, false);
    ++loops_;
  }

  void prefetch(Block& block, Serial& loop, const std::vector<InstructionId>& loads) {
    const Expr next_step = loop.variable + loop.stride;
    If first;
    If next{next_step < loop.end};
    coordinates_.declare_step(first.body, step_at(loop, loop.first));
    coordinates_.declare_step(next.body, step_at(loop, parenthesized(next_step)));
    const PrefetchSite site{block, first.body, loop.body, next.body};
    accesses_.for_each(loads, [&](AccessLowering& how, auto& ids) { how.prefetch(site, ids); });
    block += std::move(first);
    loop.body += std::move(next);
    loop.body += call("pin_loads");
  }

  const Domain& domain_;
  const Tile& tile_;
  BodyOptions options_;
  Parameters parameters_;
  Coordinates coordinates_;
  Registers registers_;
  Collectives collectives_;
  LoweringContext lowering_;
  Accesses accesses_;

  int passes_ = 0;
  int loops_ = 0;
};

}  // namespace

LoweredBody lower_body(const Body& body, const BodyOptions& options) {
  BodyLowering lowering(body, options);
  Function function{
      .comments = {"Computes: " + operations_text(body.domain->graph), "Tile: " + tile_text(body)},
      .threads = body.tile.threads(),
      .resident_blocks = body.tile.resident_blocks,
      .cluster = body.tile.cluster(),
      .body = lowering.run()};
  function.parameters = lowering.parameters().declarations();
  return {std::move(function), lowering.parameters().arguments()};
}

// A release before the wait would let a whole chain of kernels start at once. The later ones would then be
// placed in what little room the running one leaves, and crowd there (scheduler/cost/crowding.h).
Block dependent_launch(Block early) {
  early += call("wait_for_predecessor");
  early += call("release_successor");
  return early;
}

}  // namespace fusewright
