// Which of its schedules each segment runs, and in which form.
#pragma once

#include <functional>
#include <vector>

#include "runtime/backend.h"

namespace fusewright {

// The kernels of one step. A step that is no segment has none.
struct Choice {
  int rank = 0;  // of the schedule
  std::vector<Kernel> kernels;
};

struct PlannedKernels {
  Plan plan;
  std::vector<Choice> choices;  // by step

  const Schedule& schedule(int step) const;
  std::string str() const;
};

enum class FormRule : uint8_t {
  Static,
  Dynamic,
  StaticIfCompiled,  // else general: sizes that have changed once are likely to change again
};

// Each segment's cheapest schedule. Compiles nothing.
PlannedKernels generate_kernels(Plan plan, Form form);
// Each segment's cheapest schedule that does not spill, compiled on several threads.
PlannedKernels compile_kernels(Plan plan, FormRule rule, Backend& backend);

// `spilled_bytes` compiles the schedule of a rank. Returns the rank to run.
int choose_rank(int schedules, const std::function<int(int)>& spilled_bytes);

}  // namespace fusewright
