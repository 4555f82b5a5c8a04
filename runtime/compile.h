// Generates and compiles the kernels of a plan. A segment has several schedules, cheapest first, and runs the
// first whose kernels do not spill registers.
#pragma once

#include <functional>

#include "runtime/backend.h"
#include "runtime/compiled_plan.h"

namespace fusewright {

// Whether kernels have their sizes in the text (static) or take them as parameters (dynamic).
enum class FormRule : uint8_t {
  Static,
  Dynamic,
  StaticIfCompiled,  // else dynamic: sizes that have changed once are likely to change again
};

// Each segment's cheapest schedule. Compiles nothing.
CompiledPlan generate_kernels(Plan plan, ShapeForm form);
// Each segment's cheapest schedule that does not spill, compiled on several threads.
CompiledPlan compile_kernels(Plan plan, FormRule rule, Backend& backend);

// `spilled_bytes` compiles the schedule of an index. Returns the index to run.
int choose_schedule(int schedules, const std::function<int(int)>& spilled_bytes);

}  // namespace fusewright
