// Which of its schedules each segment runs, and in which form.
#pragma once

#include <functional>

#include "runtime/backend.h"
#include "runtime/compiled_plan.h"

namespace fusewright {

enum class FormRule : uint8_t {
  Static,
  Dynamic,
  StaticIfCompiled,  // else general: sizes that have changed once are likely to change again
};

// Each segment's cheapest schedule. Compiles nothing.
CompiledPlan generate_kernels(Plan plan, Form form);
// Each segment's cheapest schedule that does not spill, compiled on several threads.
CompiledPlan compile_kernels(Plan plan, FormRule rule, Backend& backend);

// `spilled_bytes` compiles the schedule of a rank. Returns the rank to run.
int choose_rank(int schedules, const std::function<int(int)>& spilled_bytes);

}  // namespace fusewright
