// The C++ side of `_core.Plan` and `_core.Kernel`.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runtime/compiled_plan.h"
#include "scheduler/cost/traffic.h"

namespace fusewright::python {

struct KernelReport : Kernel {
  std::string tile;
  BytesMoved bytes;
  int architecture = 0;
};

struct PlanReport {
  CompiledPlan compiled;
  std::vector<KernelReport> kernels;
  std::vector<std::string> input_names;  // empty where the inputs have only positions
};

PlanReport report_of(CompiledPlan compiled, std::vector<std::string> input_names);
// 90 for "sm_90". NVRTC knows more architectures than the scheduler describes.
int architecture_of(std::string_view target);

}  // namespace fusewright::python
