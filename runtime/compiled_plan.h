// Turns a plan and its chosen kernels into an Executable. This is where buffers are assigned their memory.
#pragma once

#include <string>
#include <vector>

#include "runtime/executable.h"

namespace fusewright {

// The schedule that a step runs, and its kernels. A step that is no segment has no kernels.
struct KernelChoice {
  int schedule = 0;  // an index into the segment's schedules
  std::vector<Kernel> kernels;
};

// An executable, beside the plan that it came from. The plan serves only to explain it: in reports, dumps and
// internal errors. Both have the same steps, and the plan's buffers keep their ids.
struct CompiledPlan {
  CompiledPlan(Plan source, std::vector<KernelChoice> choices);

  const Schedule& schedule(int step) const;
  std::string str() const;

  Plan plan;
  std::vector<int> chosen_schedules;  // by step
  Executable executable;
};

std::vector<BufferSpec> buffer_specs(const Plan& plan);

}  // namespace fusewright
