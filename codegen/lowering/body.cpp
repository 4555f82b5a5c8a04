#include "codegen/lowering/body.h"

#include "codegen/lowering/pass.h"
#include "ir/printer.h"
#include "ir/support/text.h"
#include "scheduler/plan_text.h"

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
        combining_(body, coordinates_, registers_),
        staged_accesses_(body, parameters_, coordinates_),
        lowering_{domain_, tile_, parameters_, coordinates_, registers_, combining_, staged_accesses_} {}

  const Parameters& parameters() const { return parameters_; }

  Block run() {
    Block body;

    coordinates_.declare(body, options_.is_member ? "block_index" : block_number());
    if (options_.is_dependent_launch && !options_.is_member) append_dependent_launch(body);
    for (const PassGroup& stage : group_passes(domain_, tile_)) {
      if (stage.loops) {
        lower_loop(body, stage);
      } else {
        lower_passes(body, stage);
      }
    }
    combining_.await_cluster(body);
    Block whole;
    staged_accesses_.declare_buffer(whole);
    combining_.open_cluster(whole);
    append_guarded(whole, "", std::move(body));
    return whole;
  }

 private:
  std::string block_number() const {
    const std::string block = tile_.backwards ? "(gridDim.x - 1 - blockIdx.x)" : "blockIdx.x";
    return tile_.cluster() > 1 ? text(block, " / ", tile_.cluster()) : block;
  }

  // Loops alternate in direction, so that each starts with what the one before left in the cache.
  std::string step_at(const Serial& loop, const std::string& count) const {
    const bool is_free = domain_.scanned_dims() == 0 && domain_.order == Order::Free;
    const bool is_backwards = is_free ? tile_.backwards == (loops_ % 2 == 0) : domain_.runs_in_reverse();
    return is_backwards ? text('(', loop.end, " - 1 - ", count, ')') : count;
  }

  void lower_passes(Block& block, const PassGroup& stage) {
    for (const Pass& pass : stage.passes) {
      block.push_back({Remark{text("Pass ", ++passes_, ": ", purpose(pass))}});
      lower_pass(lowering_, block, pass, stage.loops);
    }
  }

  std::string purpose(const Pass& pass) const {
    std::vector<std::string> words;
    for (const InstructionId id : pass.sinks) {
      const Instruction& sink = domain_.values[id];
      if (sink.kind == InstructionKind::Count) continue;
      const bool is_paired = sink.pivot != kNoInstruction;
      const std::string name = operation_name(domain_.graph[domain_.roots[sink.root]]);
      words.push_back(sink.writes() ? "write " + parameters_.tensor(sink.tensor)
                                    : name + (is_paired ? ", second half" : ""));
    }
    return words.empty() ? "what the loop does not change" : join(words, "; ");
  }

  void lower_loop(Block& block, const PassGroup& stage) {
    std::vector<InstructionId> spanning;
    for (const Pass& pass : stage.passes) {
      for (const InstructionId id : pass.sinks) {
        const Instruction& sink = domain_.values[id];
        if (sink.writes() || !contains(sink.across, tile_.serial)) continue;
        combining_.declare_carried(block, id);
        if (spans_loop(sink, tile_.serial) && sink.pivot == kNoInstruction) spanning.push_back(id);
      }
    }
    Serial loop = coordinates_.serial_loop();
    coordinates_.declare_step(loop.body, step_at(loop, loop.variable));
    staged_accesses_.pass_loop_edge();
    if (!stage.prefetched.empty()) prefetch(block, loop, stage.prefetched);
    combining_.await_cluster(block);
    lower_passes(loop.body, stage);
    staged_accesses_.pass_loop_edge();
    combining_.end_loop(block, loop.body);
    block.push_back({std::move(loop)});
    combining_.combine(block, spanning, false);
    ++loops_;
  }

  // Each step takes over what the one before loaded for it, and loads for the next.
  void prefetch(Block& block, Serial& loop, const std::vector<InstructionId>& loads) {
    const std::string next_step = text(loop.variable, " + ", loop.stride);
    Guarded first;
    Guarded next{text(next_step, " < ", loop.end)};
    coordinates_.declare_step(first.body, step_at(loop, loop.first));
    coordinates_.declare_step(next.body, step_at(loop, text('(', next_step, ')')));
    prefetch_staged(block, first.body, loop.body, next.body, staged_accesses_.staged_among(loads));
    for (const InstructionId id : loads) {
      if (staged_accesses_.uses_staging(id)) continue;
      for (const Part part : registers_.parts(domain_.values[id].dims)) {
        const Register& held = registers_.define(id, part);
        const std::string ahead = "next_" + held.name;
        declare_loaded(lowering_, block, id, part, ahead);
        lower_load(lowering_, first.body, id, part, ahead);
        lower_load(lowering_, next.body, id, part, ahead);
        declare_loaded(lowering_, loop.body, id, part, held.name);
        coordinates_.append_loops(loop.body, held.array_nest(),
                                  {{Assign{registers_.place(held), "next_" + registers_.place(held)}}});
      }
    }
    block.push_back({std::move(first)});
    loop.body.push_back({std::move(next)});
    loop.body.push_back({Invoke{"pin_loads"}});
  }

  // These wait for their step in shared memory.
  void prefetch_staged(Block& before, Block& first, Block& step, Block& next,
                       const std::vector<InstructionId>& loads) {
    if (loads.empty()) return;
    staged_accesses_.reserve(before, loads);
    staged_accesses_.keep_reserved();
    staged_accesses_.start_fetching(first, loads);
    staged_accesses_.await_fetched(step);
    for (const InstructionId id : loads) registers_.define(id, Part::Body);
    lower_loads(lowering_, step, loads, Part::Body);
    staged_accesses_.meet(step);
    staged_accesses_.start_fetching(next, loads);
  }

  const Domain& domain_;
  const Tile& tile_;
  BodyOptions options_;
  Parameters parameters_;
  Coordinates coordinates_;
  Registers registers_;
  Combining combining_;
  StagedAccesses staged_accesses_;
  Lowering lowering_;

  int passes_ = 0;
  int loops_ = 0;
};

}  // namespace

LoweredBody lower_body(const Body& body, const BodyOptions& options) {
  BodyLowering lowering(body, options);
  Function function{
      .remarks = {"Computes: " + operations_text(body.domain->graph), "Tile: " + tile_text(body)},
      .threads = body.tile.threads(),
      .resident_blocks = body.tile.resident_blocks,
      .cluster = body.tile.cluster(),
      .body = lowering.run()};
  function.parameters = lowering.parameters().declarations();
  return {std::move(function), lowering.parameters().arguments()};
}

void append_dependent_launch(Block& block) {
  block.push_back({Invoke{"release_successor"}});
  block.push_back({Invoke{"wait_for_predecessor"}});
}

}  // namespace fusewright
