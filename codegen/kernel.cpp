#include "codegen/kernel.h"

#include <algorithm>

#include "codegen/pass_lowering.h"
#include "codegen/prelude.h"
#include "ir/printer.h"
#include "ir/text.h"

namespace fusewright {
namespace {

constexpr int kFirstEarlyLaunchArchitecture = 90;
constexpr size_t kNamedOperations = 3;

// After the operations that stand out most, in their own order.
std::string kernel_name(const Graph& graph) {
  constexpr int kStructural = 1000;
  std::vector<std::pair<int, std::string>> operations;
  for (const Node& node : graph.nodes) {
    const bool is_structural =
        node.is<Reduce>() || node.is<Scan>() || node.is<Gather>() || node.is<Scatter>() || node.is<Random>();
    if (!is_structural && !node.is<Map>() && !node.is<Concat>()) continue;
    const int weight = node.is<Map>() ? info(node.as<Map>().op).instructions : 0;
    std::pair operation(is_structural ? kStructural : weight, operation_name(node));
    if (std::ranges::count(operations, operation) == 0) operations.push_back(std::move(operation));
  }
  while (operations.size() > kNamedOperations) operations.erase(std::ranges::min_element(operations));
  std::string name = operations.empty() ? "fw_copy" : "fw";
  for (const auto& operation : operations) name += '_' + operation.second;
  return name;
}

class KernelLowering {
 public:
  KernelLowering(const Launch& launch, Form form, bool launches_early)
      : domain_(*launch.domain),
        tile_(launch.tile),
        parameters_(launch, form, launches_early),
        coordinates_(launch, parameters_),
        registers_(launch, parameters_, coordinates_),
        combining_(launch, coordinates_, registers_),
        lowering_{domain_, tile_, parameters_, coordinates_, registers_, combining_},
        launches_early_(launches_early) {}

  const Parameters& parameters() const { return parameters_; }

  Block run() {
    Block body;
    if (tile_.cluster() > 1) body.push_back({Invoke{"cluster_arrive"}});
    coordinates_.declare(body);
    if (launches_early_) {
      body.push_back({Invoke{"release_successor"}});
      body.push_back({Invoke{"wait_for_predecessor"}});
    }
    for (const Stage& stage : make_stages(domain_, tile_)) {
      if (stage.loops) {
        lower_loop(body, stage);
      } else {
        lower_passes(body, stage);
      }
    }
    return body;
  }

 private:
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
      const bool is_paired = domain_.graph[domain_.roots[sink.root]].is<Reduce>() && sink.pivot != kNoValue;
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
    coordinates_.declare_step(loop.body, loop.variable);
    if (!stage.prefetched.empty()) prefetch(block, loop, stage.prefetched);
    combining_.await_cluster(block);
    lower_passes(loop.body, stage);
    if (combining_.take_turns()) {
      if (!std::exchange(has_turn_, true)) block.push_back({Declare{Storage::Register, "int", "turn", "0"}});
      loop.body.push_back({Assign{"turn", "1 - turn"}});
    }
    block.push_back({std::move(loop)});
    combining_.combine(block, spanning, false);
  }

  // Each step takes over what the one before loaded for it, and loads for the next.
  void prefetch(Block& block, Serial& loop, const std::vector<ValueId>& loads) {
    const std::string next_step = text(loop.variable, " + ", loop.stride);
    Guarded first;
    Guarded next{text(next_step, " < ", loop.end)};
    coordinates_.declare_step(first.body, loop.first);
    coordinates_.declare_step(next.body, text('(', next_step, ')'));
    for (const ValueId id : loads) {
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
  }

  const Domain& domain_;
  const Tile& tile_;
  Parameters parameters_;
  Coordinates coordinates_;
  Registers registers_;
  Combining combining_;
  Lowering lowering_;
  bool launches_early_;
  bool has_turn_ = false;
  int passes_ = 0;
};

}  // namespace

Kernel generate_kernel(const Launch& launch, const Device& device, Form form) {
  const Tile& tile = launch.tile;
  const Graph& graph = launch.domain->graph;
  const bool launches_early = device.architecture >= kFirstEarlyLaunchArchitecture;
  KernelLowering lowering(launch, form, launches_early);
  Function function{.remarks = {"Computes: " + operations_text(graph), "Tile: " + launch_text(launch)},
                    .name = kernel_name(graph),
                    .threads = tile.threads(),
                    .resident_blocks = tile.resident_blocks,
                    .cluster = tile.cluster(),
                    .body = lowering.run()};
  function.parameters = lowering.parameters().declarations();
  const std::string code = print_cuda(function);
  return {.name = function.name,
          .source = prelude_for(code) + '\n' + code,
          .blocks = tile.blocks(),
          .threads = tile.threads(),
          .cluster = tile.cluster(),
          .launches_early = launches_early,
          .arguments = lowering.parameters().arguments()};
}

}  // namespace fusewright
