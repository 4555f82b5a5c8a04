#include "runtime/compiled_plan.h"

#include <algorithm>
#include <set>

#include "scheduler/memory/buffer_reuse.h"
#include "scheduler/plan_text.h"

namespace fusewright {
namespace {

// By buffer: whether only kernels see it, so that it can be overwritten without asking the host.
std::vector<bool> private_buffers(const Plan& plan) {
  std::vector<bool> is_private(plan.buffers.size());
  for (const Step& step : plan.steps) {
    for (const BufferId buffer : step.allocate) is_private[buffer] = true;
    if (const auto* call = std::get_if<Call>(&step.action)) {
      for (const TensorRef& argument : call->arguments) is_private[argument.buffer] = false;
    }
  }
  return is_private;
}

// Such a kernel has promised its compiler that no output overlaps an input.
bool restricts_pointers(const Kernel& kernel) {
  return kernel.source.find("__restrict__") != std::string::npos;
}

// Lets the step's outputs take over the memory of inputs that die at it.
void assign_reuses(ExecutableStep& step, const Plan& plan, std::vector<Reuse> reuses,
                   const std::vector<bool>& is_private) {
  const auto assignment_of = [&](BufferId buffer) -> BufferAssignment& {
    return *std::ranges::find(step.assignments, buffer, &BufferAssignment::buffer);
  };
  std::set<BufferId> taken;
  for (const auto [from, to] : reuses) {
    const Buffer& old = plan.buffers[from];
    const bool is_alike = old.sizes == plan.buffers[to].sizes && old.strides == plan.buffers[to].strides;
    if (!is_private[from] || !is_alike || assignment_of(to).inherited || !taken.insert(from).second) continue;
    assignment_of(to).inherited = from;
    std::erase(step.release, from);
  }
  // The latest buffers are the likeliest to be donated. Each output gets one before any gets a second.
  std::ranges::stable_sort(reuses, std::greater{}, &Reuse::from);
  for (const bool takes_more : {false, true}) {
    for (const auto [from, to] : reuses) {
      BufferAssignment& assignment = assignment_of(to);
      if (!assignment.inherited && (takes_more || assignment.donors.empty()) && taken.insert(from).second)
        assignment.donors.push_back(from);
    }
  }
}

// Makes the schedule's scratch memory a buffer that lives for this one step.
void add_workspace(ExecutableStep& step, const Schedule& schedule, std::vector<BufferSpec>& buffers) {
  const BufferId id = length(buffers);
  buffers.push_back({schedule.workspace()});
  step.assignments.push_back({.buffer = id, .bytes = schedule.workspace_bytes});
  step.release.insert(step.release.begin(), id);
  for (Kernel& kernel : step.kernels) {
    for (Argument& argument : kernel.arguments) {
      if (argument.location.buffer == kWorkspace) argument.location.buffer = id;
    }
  }
}

}  // namespace

std::vector<BufferSpec> buffer_specs(const Plan& plan) {
  std::vector<BufferSpec> specs;
  for (const Buffer& buffer : plan.buffers) specs.push_back({buffer});
  for (const NodeId id : plan.graph.inputs) {
    const auto& input = plan.graph[id].as<Input>();
    specs[input.position] = {plan.buffers[input.position], input.alignment, input.by_value, false};
  }
  for (NodeId id = 0; id < plan.graph.size(); ++id) {
    if (const std::optional<int> position = overwritten_input(plan.graph, id))
      specs[*position].writable = true;
  }
  return specs;
}

CompiledPlan::CompiledPlan(Plan source, std::vector<KernelChoice> choices)
    : plan(std::move(source)),
      executable{plan.device.architecture, length(plan.graph.inputs), buffer_specs(plan), {}, plan.outputs} {
  const std::vector<bool> is_private = private_buffers(plan);
  for (int k = 0; k < length(plan.steps); ++k) {
    const Step& planned = plan.steps[k];
    chosen_schedules.push_back(choices[k].schedule);
    ExecutableStep& step = executable.steps.emplace_back(
        ExecutableStep{.kernels = std::move(choices[k].kernels), .release = planned.release});
    for (const BufferId id : planned.allocate) {
      const Buffer& buffer = plan.buffers[id];
      step.assignments.push_back(
          {.buffer = id, .bytes = element_span(buffer.sizes, buffer.strides) * size_of(buffer.dtype)});
    }
    if (const auto* call = std::get_if<Call>(&planned.action)) step.call = *call;
    if (step.kernels.empty()) continue;
    if (std::ranges::none_of(step.kernels, restricts_pointers))
      assign_reuses(step, plan, find_reuses(plan, planned, schedule(k)), is_private);
    if (schedule(k).workspace_bytes > 0) add_workspace(step, schedule(k), executable.buffers);
  }
}

const Schedule& CompiledPlan::schedule(int step) const {
  return std::get<Segment>(plan.steps[step].action).schedules[chosen_schedules[step]];
}

std::string CompiledPlan::str() const { return plan_text(plan, chosen_schedules); }

}  // namespace fusewright
