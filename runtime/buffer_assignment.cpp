#include "runtime/buffer_assignment.h"

#include <algorithm>
#include <set>

#include "scheduler/memory/buffer_reuse.h"

namespace fusewright {
namespace {

// By buffer: whether the plan allocates it, and hands it to no call.
std::vector<bool> private_buffers(const Plan& plan) {
  std::vector<bool> is_private(plan.buffers.size());
  for (const Step& step : plan.steps) {
    for (const BufferId buffer : step.allocate) is_private[buffer] = true;
    if (const auto* call = std::get_if<Call>(&step.work)) {
      for (const TensorRef& argument : call->arguments) is_private[argument.buffer] = false;
    }
  }
  return is_private;
}

// Such a kernel has promised its compiler that no output overlaps an input.
bool restricts_pointers(const Kernel& kernel) {
  return kernel.source.find("__restrict__") != std::string::npos;
}

std::vector<Reuse> reuses_of(const PlannedKernels& planned, int step) {
  const std::vector<Kernel>& kernels = planned.choices[step].kernels;
  if (kernels.empty() || std::ranges::any_of(kernels, restricts_pointers)) return {};
  return find_reuses(planned.plan, planned.plan.steps[step], planned.schedule(step));
}

StepMemory arrange_step(const Plan& plan, const Step& step, std::vector<Reuse> reuses,
                        const std::vector<bool>& is_private) {
  StepMemory memory{.release = step.release};
  for (const BufferId id : step.allocate) {
    const Buffer& buffer = plan.buffers[id];
    memory.assignments.push_back(
        {.buffer = id, .bytes = element_span(buffer.sizes, buffer.strides) * size_of(buffer.dtype)});
  }
  const auto assignment_of = [&](BufferId buffer) -> BufferAssignment& {
    return *std::ranges::find(memory.assignments, buffer, &BufferAssignment::buffer);
  };
  std::set<BufferId> taken;
  for (const auto [from, to] : reuses) {
    const Buffer& old = plan.buffers[from];
    const bool is_alike = old.sizes == plan.buffers[to].sizes && old.strides == plan.buffers[to].strides;
    if (!is_private[from] || !is_alike || assignment_of(to).inherited || !taken.insert(from).second) continue;
    assignment_of(to).inherited = from;
    std::erase(memory.release, from);
  }
  // The latest buffers are the likeliest to be given up. Each output gets one before any gets a second.
  std::ranges::stable_sort(reuses, std::greater{}, &Reuse::from);
  for (const bool takes_more : {false, true}) {
    for (const auto [from, to] : reuses) {
      BufferAssignment& assignment = assignment_of(to);
      if (!assignment.inherited && (takes_more || assignment.donors.empty()) && taken.insert(from).second)
        assignment.donors.push_back(from);
    }
  }
  return memory;
}

}  // namespace

std::vector<StepMemory> arrange_memory(const PlannedKernels& planned) {
  const Plan& plan = planned.plan;
  const std::vector<bool> is_private = private_buffers(plan);
  std::vector<StepMemory> memory;
  memory.reserve(plan.steps.size());
  for (int step = 0; step < length(plan.steps); ++step)
    memory.push_back(arrange_step(plan, plan.steps[step], reuses_of(planned, step), is_private));
  return memory;
}

}  // namespace fusewright
