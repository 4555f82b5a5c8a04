#include "codegen/body.h"

#include "codegen/pass_lowering.h"
#include "ir/printer.h"
#include "ir/text.h"

namespace fusewright {
namespace {

class BodyLowering {
 public:
  BodyLowering(const Body& body, const BodyOptions& options)
      : domain_(*body.domain),
        tile_(body.tile),
        options_(options),
        parameters_(body, options.form, options.launches_early),
        coordinates_(body, parameters_),
        registers_(body, parameters_, coordinates_),
        combining_(body, coordinates_, registers_),
        relaying_(body, parameters_, coordinates_),
        lowering_{domain_, tile_, parameters_, coordinates_, registers_, combining_, relaying_} {}

  const Parameters& parameters() const { return parameters_; }

  Block run() {
    Block body;

    coordinates_.declare(body, options_.is_member ? "block_index" : block_number());
    if (options_.launches_early && !options_.is_member) append_early_launch(body);
    for (const Stage& stage : make_stages(domain_, tile_)) {
      if (stage.loops) {
        lower_loop(body, stage);
      } else {
        lower_passes(body, stage);
      }
    }
    combining_.await_cluster(body);
    Block whole;
    relaying_.declare_buffer(whole);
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

  void lower_passes(Block& block, const Stage& stage) {
    for (const Pass& pass : stage.passes) {
      block.push_back({Remark{text("Pass ", ++passes_, ": ", purpose(pass))}});
      lower_pass(lowering_, block, pass, stage.loops);
    }
  }

  std::string purpose(const Pass& pass) const {
    std::vector<std::string> words;
    for (const ValueId id : pass.sinks) {
      const Value& sink = domain_.values[id];
      if (sink.kind == ValueKind::Count) continue;
      const bool is_paired = sink.pivot != kNoValue;
      const std::string name = operation_name(domain_.graph[domain_.roots[sink.root]]);
      words.push_back(sink.writes() ? "write " + parameters_.tensor(sink.tensor)
                                    : name + (is_paired ? ", second half" : ""));
    }
    return words.empty() ? "what the loop does not change" : join(words, "; ");
  }

  void lower_loop(Block& block, const Stage& stage) {
    std::vector<ValueId> spanning;
    for (const Pass& pass : stage.passes) {
      for (const ValueId id : pass.sinks) {
        const Value& sink = domain_.values[id];
        if (sink.writes() || !contains(sink.across, tile_.serial)) continue;
        combining_.declare_carried(block, id);
        if (spans_loop(sink, tile_.serial) && sink.pivot == kNoValue) spanning.push_back(id);
      }
    }
    Serial loop = coordinates_.serial_loop();
    coordinates_.declare_step(loop.body, step_at(loop, loop.variable));
    relaying_.pass_loop_edge();
    if (!stage.prefetched.empty()) prefetch(block, loop, stage.prefetched);
    combining_.await_cluster(block);
    lower_passes(loop.body, stage);
    relaying_.pass_loop_edge();
    combining_.end_loop(block, loop.body);
    block.push_back({std::move(loop)});
    combining_.combine(block, spanning, false);
    ++loops_;
  }

  // Each step takes over what the one before loaded for it, and loads for the next.
  void prefetch(Block& block, Serial& loop, const std::vector<ValueId>& loads) {
    const std::string next_step = text(loop.variable, " + ", loop.stride);
    Guarded first;
    Guarded next{text(next_step, " < ", loop.end)};
    coordinates_.declare_step(first.body, step_at(loop, loop.first));
    coordinates_.declare_step(next.body, step_at(loop, text('(', next_step, ')')));
    prefetch_relayed(block, first.body, loop.body, next.body, relaying_.relayed_among(loads));
    for (const ValueId id : loads) {
      if (relaying_.relays(id)) continue;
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
  void prefetch_relayed(Block& before, Block& first, Block& step, Block& next,
                        const std::vector<ValueId>& loads) {
    if (loads.empty()) return;
    relaying_.reserve(before, loads);
    relaying_.keep_reserved();
    relaying_.start_fetching(first, loads);
    relaying_.await_fetched(step);
    for (const ValueId id : loads) registers_.define(id, Part::Body);
    lower_loads(lowering_, step, loads, Part::Body);
    relaying_.meet(step);
    relaying_.start_fetching(next, loads);
  }

  const Domain& domain_;
  const Tile& tile_;
  BodyOptions options_;
  Parameters parameters_;
  Coordinates coordinates_;
  Registers registers_;
  Combining combining_;
  Relaying relaying_;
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

void append_early_launch(Block& block) {
  block.push_back({Invoke{"release_successor"}});
  block.push_back({Invoke{"wait_for_predecessor"}});
}

}  // namespace fusewright
