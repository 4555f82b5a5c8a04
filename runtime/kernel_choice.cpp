#include "runtime/kernel_choice.h"

#include <algorithm>
#include <climits>

#include "codegen/kernel_memo.h"
#include "ir/error.h"
#include "runtime/dump.h"
#include "runtime/nvrtc.h"
#include "runtime/parallel.h"
#include "runtime/stats.h"

namespace fusewright {
namespace {

constexpr int kMaxTries = 4;

Kernel kernel_by_rule(const Launch& launch, KernelMemo& memo, FormRule rule, const Backend& backend) {
  if (rule != FormRule::General) {
    Kernel literal = memo.generate(launch, Form::Literal);
    if (rule == FormRule::Literal || backend.has_compiled(literal)) return literal;
  }
  return memo.generate(launch, Form::General);
}

int compile_or_dump(const Kernel& kernel, Backend& backend) {
  try {
    return backend.compile(kernel);
  } catch (const Error&) {
    if (const char* folder = dump_folder()) dump_source(folder, kernel);
    throw;
  }
}

Choice compile_segment(const Segment& segment, KernelMemo& memo, FormRule rule, Backend& backend) {
  std::vector<std::vector<Kernel>> tried(segment.schedules.size());
  const int rank = choose_rank(length(segment.schedules), [&](int candidate) {
    std::vector<Kernel>& kernels = tried[candidate];
    for (const Launch& launch : segment.schedules[candidate].launches) {
      kernels.push_back(kernel_by_rule(launch, memo, rule, backend));
    }
    std::vector<int> spills(kernels.size());
    run_in_parallel(length(kernels), [&](int k) { spills[k] = compile_or_dump(kernels[k], backend); });
    return spills.empty() ? 0 : std::ranges::max(spills);
  });
  return {rank, std::move(tried[rank])};
}

PlannedKernels choose_all(Plan plan, const std::function<Choice(const Segment&, KernelMemo&)>& choose) {
  std::vector<int> segment_steps;
  for (int step = 0; step < length(plan.steps); ++step) {
    if (std::holds_alternative<Segment>(plan.steps[step].work)) segment_steps.push_back(step);
  }
  std::vector<Choice> choices(plan.steps.size());
  KernelMemo memo(plan.device);
  run_in_parallel(length(segment_steps), [&](int k) {
    const auto& segment = std::get<Segment>(plan.steps[segment_steps[k]].work);
    ensure(!segment.schedules.empty(), "step ", segment_steps[k], " has no schedule");
    choices[segment_steps[k]] = choose(segment, memo);
  });
  return {std::move(plan), std::move(choices)};
}

}  // namespace

const Schedule& PlannedKernels::schedule(int step) const {
  return std::get<Segment>(plan.steps[step].work).schedules[choices[step].rank];
}

std::string PlannedKernels::str() const {
  std::vector<int> ranks;
  ranks.reserve(choices.size());
  for (const Choice& choice : choices) ranks.push_back(choice.rank);
  return plan_text(plan, ranks);
}

int choose_rank(int schedules, const std::function<int(int)>& spilled_bytes) {
  int best = 0;
  int least = INT_MAX;
  for (int rank = 0; rank < std::min(schedules, kMaxTries) && least >= kHarmlessSpillBytes; ++rank) {
    if (const int spilled = spilled_bytes(rank); spilled < least) {
      best = rank;
      least = spilled;
    }
  }
  return best;
}

PlannedKernels generate_kernels(Plan plan, Form form) {
  return choose_all(std::move(plan), [&](const Segment& segment, KernelMemo& memo) {
    Choice choice;
    for (const Launch& launch : segment.schedules.front().launches) {
      choice.kernels.push_back(memo.generate(launch, form));
    }
    return choice;
  });
}

PlannedKernels compile_kernels(Plan plan, FormRule rule, Backend& backend) {
  stats().segments_wanted += std::ranges::count_if(
      plan.steps, [](const Step& step) { return std::holds_alternative<Segment>(step.work); });
  return choose_all(std::move(plan), [&](const Segment& segment, KernelMemo& memo) {
    Choice choice = compile_segment(segment, memo, rule, backend);
    ++stats().segments_ready;
    return choice;
  });
}

}  // namespace fusewright
