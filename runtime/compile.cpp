#include "runtime/compile.h"

#include <algorithm>
#include <climits>

#include "codegen/kernel_cache.h"
#include "ir/support/error.h"
#include "runtime/cuda/nvrtc.h"
#include "runtime/dump.h"
#include "runtime/stats.h"
#include "runtime/support/parallel.h"

namespace fusewright {
namespace {

constexpr int kMaxTries = 4;

Kernel kernel_by_rule(const Launch& launch, KernelCache& cache, FormRule rule, const Backend& backend) {
  if (rule != FormRule::Dynamic) {
    Kernel static_kernel = cache.generate(launch, ShapeForm::Static);
    if (rule == FormRule::Static || backend.has_compiled(static_kernel)) return static_kernel;
  }
  return cache.generate(launch, ShapeForm::Dynamic);
}

int compile_or_dump(const Kernel& kernel, Backend& backend) {
  try {
    return backend.compile(kernel);
  } catch (const Error&) {
    if (const char* folder = dump_folder()) dump_source(folder, kernel);
    throw;
  }
}

KernelChoice compile_segment(const Segment& segment, KernelCache& cache, FormRule rule, Backend& backend) {
  std::vector<std::vector<Kernel>> tried(segment.schedules.size());
  const int index = choose_schedule(length(segment.schedules), [&](int candidate) {
    std::vector<Kernel>& kernels = tried[candidate];
    for (const Launch& launch : segment.schedules[candidate].launches)
      kernels.push_back(kernel_by_rule(launch, cache, rule, backend));
    std::vector<int> spills(kernels.size());
    run_in_parallel(length(kernels), [&](int k) { spills[k] = compile_or_dump(kernels[k], backend); });
    return spills.empty() ? 0 : std::ranges::max(spills);
  });
  return {index, std::move(tried[index])};
}

std::vector<int> segment_steps(const Plan& plan) {
  std::vector<int> steps;
  for (int step = 0; step < length(plan.steps); ++step) {
    if (std::holds_alternative<Segment>(plan.steps[step].action)) steps.push_back(step);
  }
  return steps;
}

const Segment& segment_at(const Plan& plan, int step) { return std::get<Segment>(plan.steps[step].action); }

}  // namespace

int choose_schedule(int schedules, const std::function<int(int)>& spilled_bytes) {
  int best = 0;
  int least = INT_MAX;
  for (int index = 0; index < std::min(schedules, kMaxTries) && least >= kHarmlessSpillBytes; ++index) {
    if (const int spilled = spilled_bytes(index); spilled < least) {
      best = index;
      least = spilled;
    }
  }
  return best;
}

CompiledPlan generate_kernels(Plan plan, ShapeForm form) {
  std::vector<KernelChoice> choices(plan.steps.size());
  KernelCache cache(plan.device);
  for (const int step : segment_steps(plan)) {
    for (const Launch& launch : segment_at(plan, step).schedules.front().launches)
      choices[step].kernels.push_back(cache.generate(launch, form));
  }
  return {std::move(plan), std::move(choices)};
}

// Only compiling is worth a thread, so segments whose kernels are all cached are finished on this one.
CompiledPlan compile_kernels(Plan plan, FormRule rule, Backend& backend) {
  const std::vector<int> steps = segment_steps(plan);
  stats().segments_wanted += length(steps);
  std::vector<KernelChoice> choices(plan.steps.size());
  KernelCache cache(plan.device);
  const auto finish = [&](int step) {
    choices[step] = compile_segment(segment_at(plan, step), cache, rule, backend);
    ++stats().segments_ready;
  };
  const auto is_compiled = [&](const Launch& launch) {
    return backend.has_compiled(kernel_by_rule(launch, cache, rule, backend));
  };
  std::vector<int> pending;
  for (const int step : steps) {
    if (std::ranges::all_of(segment_at(plan, step).schedules.at(0).launches, is_compiled)) {
      finish(step);
    } else {
      pending.push_back(step);
    }
  }
  run_in_parallel(length(pending), [&](int k) { finish(pending[k]); });
  return {std::move(plan), std::move(choices)};
}

}  // namespace fusewright
