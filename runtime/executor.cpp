#include "runtime/executor.h"

#include <algorithm>

#include "ir/definition/fusion.h"
#include "ir/passes/deterministic_scatter.h"
#include "ir/passes/simplifier.h"
#include "ir/verifier.h"
#include "runtime/cpu/program.h"
#include "runtime/cuda/nvrtc.h"
#include "runtime/dump.h"
#include "runtime/support/arena.h"
#include "runtime/support/fork_guard.h"
#include "runtime/tuning/autotune.h"
#include "scheduler/plan_cache.h"
#include "scheduler/planner.h"

namespace fusewright {
namespace {

// Each time the GPU refuses a cluster, the limit on its size is halved: from 16 blocks down to one.
constexpr int kMaxPlans = 5;
// A kernel reduces at most 2 to this power elements, which takes any GPU hours.
constexpr int kMaxReducedBits = 56;

void check_loop_sizes(const Graph& graph) {
  for (const Node& node : graph.nodes) {
    if (!node.is<Store>() && !node.is<Reduce>() && !node.is<Scan>() && !node.is<Scatter>() &&
        !node.is<ArgSort>())
      continue;
    const Node& looped = graph[node.operands.back()];
    const int bits = node.is<Reduce>() ? kMaxReducedBits : kMaxWrittenBits;
    if (looped.elements() <= int64_t{1} << bits) continue;
    fail(ErrorKind::Value, "a kernel may ", node.is<Reduce>() ? "reduce" : "write", " at most 2^", bits,
         " elements, but would do so for shape ", shape_text(looped.shape));
  }
}

}  // namespace

Executor::Executor(std::shared_ptr<const Fusion> fusion, ExecutorOptions options)
    : fusion_(std::move(fusion)),
      declarations_(fusion_->inputs()),
      options_(std::move(options)),
      programs_(options_.programs_kept),
      plan_cache_(options_.dynamic ? std::make_shared<PlanCache>() : nullptr) {}

std::vector<Handle> Executor::execute(std::span<const Operand> operands, ExecutionTarget target, Host& host,
                                      void* stream) {
  Arena arena;
  const Signature signature(declarations_, operands, target, &arena);
  std::shared_ptr<const Program> program = find(signature);
  if (!program) program = prepare(signature, stream);
  Handles inputs(&arena);
  for (const Operand& operand : operands) inputs.push_back(operand.handle);
  Handles outputs(&arena);
  program->run(inputs, host, stream, outputs);
  return {outputs.begin(), outputs.end()};
}

std::shared_ptr<const Program> Executor::prepare(const Signature& signature, void* stream) {
  const ForkGuard guard;
  const std::scoped_lock lock(building_);
  if (auto program = find(signature)) return program;
  forget_unused_binaries();
  std::shared_ptr<const Program> program;
  for (int tries = 1; !program; ++tries) {
    try {
      program = build(signature.facts(), signature.target(), stream);
    } catch (const ClusterTooLarge&) {
      if (options_.plan_for || tries == kMaxPlans) throw;
    }
  }
  programs_.insert(signature.key(), program);
  if (std::ranges::count(built_on_, signature.target()) == 0) built_on_.push_back(signature.target());
  return program;
}

// The whole pipeline.
std::shared_ptr<const Program> Executor::build(std::span<const InputFacts> inputs, ExecutionTarget target,
                                               void* stream) const {
  const Graph graph = bind(*fusion_, inputs);
  try {
    verify(graph);
    if (target.kind == ExecutionTarget::Kind::Evaluator) return evaluator_program(graph, Precision::Declared);
    if (target.kind == ExecutionTarget::Kind::Reference) return evaluator_program(graph, Precision::Wide);
    if (target.kind == ExecutionTarget::Kind::Cpu)
      return cpu_program(run_graph_passes(graph, false), options_.planning.order);
    Backend& backend =
        target.kind == ExecutionTarget::Kind::Cuda ? cuda_backend(target.ordinal) : simulator_backend();
    const Device device = options_.plan_for ? *options_.plan_for : backend.device();
    Graph simplified = run_graph_passes(graph);
    verify(simplified);
    const bool tunes = options_.autotune && target.kind == ExecutionTarget::Kind::Cuda;
    PlanOptions planning = options_.planning;
    if (tunes) planning.schedules_kept = kSchedulesTimed;
    Plan plan = make_plan(simplified, device, planning, plan_cache_.get());
    const FormRule rule = form_rule(target);
    if (tunes)
      autotune(plan, rule == FormRule::Static ? ShapeForm::Static : ShapeForm::Dynamic, target.ordinal,
               stream);
    return kernel_program(compile_kernels(std::move(plan), rule, backend), backend);
  } catch (const std::exception&) {
    rethrow_with_graph(graph);
  }
}

Graph Executor::run_graph_passes(const Graph& graph, bool is_for_gpu) const {
  const bool is_deterministic = options_.deterministic || options_.planning.order == Order::Fixed;
  Graph simplified =
      is_deterministic ? simplify(with_repeatable_scatters(graph), is_for_gpu) : simplify(graph, is_for_gpu);
  check_loop_sizes(simplified);
  return simplified;
}

FormRule Executor::form_rule(ExecutionTarget target) const {
  if (std::ranges::count(built_on_, target) > 0) return FormRule::StaticIfCompiled;
  return options_.dynamic ? FormRule::Dynamic : FormRule::Static;
}

CompiledPlan Executor::plan(std::span<const InputFacts> inputs, const Device& device) const {
  const ForkGuard guard;
  forget_unused_binaries();
  const Graph graph = bind(*fusion_, inputs);
  try {
    verify(graph);
    CompiledPlan compiled =
        generate_kernels(make_plan(run_graph_passes(graph), device, options_.planning, plan_cache_.get()),
                         options_.dynamic ? ShapeForm::Dynamic : ShapeForm::Static);
    if (const char* folder = dump_folder()) dump_plan(folder, compiled, device.architecture);
    return compiled;
  } catch (const std::exception&) {
    rethrow_with_graph(graph);
  }
}

}  // namespace fusewright
