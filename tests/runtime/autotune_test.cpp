// Autotuning, against the mock driver, whose kernels take as long as a test says.
#include "runtime/tuning/autotune.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "ir/definition/binding.h"
#include "ir/definition/fusion.h"
#include "ir/passes/simplifier.h"
#include "runtime/executor.h"
#include "runtime/support/arena.h"
#include "runtime/support/disk_cache.h"
#include "scheduler/planner.h"
#include "tests/runtime/mock_driver.h"
#include "tests/runtime/scratch.h"

namespace fusewright {
namespace {

using mock_driver::state;

void* const kCallersStream = reinterpret_cast<void*>(0x77);
constexpr int64_t kSize = 1 << 20;

// table[indices], which has an assertion.
std::shared_ptr<Fusion> picker() {
  auto fusion = std::make_shared<Fusion>();
  const auto table = fusion->tensor_input(DType::Float32, {-1});
  const auto indices = fusion->tensor_input(DType::Int64, {-1});
  fusion->output(fusion->gather(table, fusion->sizes(indices), {indices}, true));
  return fusion;
}

// The table runs backwards from an address that only 4 divides.
Plan picker_plan(int64_t size = kSize) {
  const std::vector<InputFacts> inputs = {{DType::Float32, {1000}, {-1}, 4}, {DType::Int64, {size}, {1}}};
  return make_plan(simplify(fusewright::bind(*picker(), inputs)), cuda_backend(0).device(),
                   {.schedules_kept = kSchedulesTimed});
}

Kernel kernel_of(const Plan& plan, int schedule_index, int step = 0) {
  const Schedule& schedule = std::get<Segment>(plan.steps.at(step).action).schedules.at(schedule_index);
  return generate_kernel(schedule.launches.at(0), plan.device, ShapeForm::Static);
}

// The mock driver tells kernels apart only by their grids, and the cost model decides which schedule has
// which.
Kernel kernel_with_another_grid(const Plan& plan) {
  const Kernel cheapest = kernel_of(plan, 0);
  for (int schedule_index = 1;; ++schedule_index) {
    Kernel other = kernel_of(plan, schedule_index);
    if (other.blocks != cheapest.blocks || other.threads != cheapest.threads) return other;
  }
}

class Autotune : public testing::Test {
 protected:
  void SetUp() override {
    ::setenv("FUSEWRIGHT_CACHE_DIR", cache.path().c_str(), 1);
    state() = {.parameters_recorded = length(cheapest.arguments)};

    favour_by(2);
  }

  void TearDown() override {
    EXPECT_EQ(state().resources, 0);
    EXPECT_EQ(mock_driver::current_device(), -1);
  }

  bool is_favoured(int64_t blocks, int64_t threads) const {
    return blocks == favoured.blocks && threads == favoured.threads;
  }

  void favour_by(float factor) {
    state().milliseconds = [this, factor](const mock_driver::Launch& launch) {
      return is_favoured(launch.blocks, launch.threads) ? 1 : factor;
    };
  }

  bool favoured_wins(int ordinal = 0) const {
    Plan plan = picker_plan();
    state().launches.clear();
    autotune(plan, ShapeForm::Static, ordinal, kCallersStream);
    const Kernel first = kernel_of(plan, 0);
    return is_favoured(first.blocks, first.threads);
  }

  ScratchFolder cache;
  Kernel cheapest = kernel_of(picker_plan(), 0);
  Kernel favoured = kernel_with_another_grid(picker_plan());
};

TEST_F(Autotune, TheFastestWinsAndIsRemembered) {
  EXPECT_TRUE(favoured_wins());
  state().milliseconds = nullptr;
  state().capturing = true;
  EXPECT_TRUE(favoured_wins());
  EXPECT_TRUE(state().launches.empty());
}

TEST_F(Autotune, AGainWithinTheNoiseChangesNothing) {
  favour_by(1.005F);
  EXPECT_FALSE(favoured_wins());
}

TEST_F(Autotune, AWinnerHoldsForOneSizeOnOneKindOfGpuInOneCache) {
  favoured_wins();
  favoured_wins(1);
  EXPECT_FALSE(state().launches.empty());
  state().launches.clear();
  Plan longer = picker_plan(2 * kSize);
  autotune(longer, ShapeForm::Static, 0, kCallersStream);
  EXPECT_FALSE(state().launches.empty());
  DiskCache().clear();
  favoured_wins();
  EXPECT_FALSE(state().launches.empty());
}

TEST_F(Autotune, KernelsTouchOnlyScratchMemoryOnAPrivateStream) {
  favoured_wins();
  ASSERT_FALSE(state().launches.empty());
  ASSERT_EQ(std::ranges::count(cheapest.arguments, Argument::Kind::Asserts, &Argument::kind), 1);
  for (const mock_driver::Launch& launch : state().launches) {
    EXPECT_TRUE(launch.stream != kCallersStream && launch.stream != nullptr);
    for (size_t k = 0; k < cheapest.arguments.size(); ++k) {
      const auto& [kind, location, bits] = cheapest.arguments[k];
      if (kind == Argument::Kind::Asserts) {
        EXPECT_EQ(launch.parameters[k], 0U);
      }
      if (kind != Argument::Kind::Pointer) continue;
      const bool is_table = location.buffer == 0;
      const uint64_t origin = launch.parameters[k] - location.byte_offset;
      EXPECT_EQ(origin % kMaxAlignment, is_table ? 4U : 0U);
      EXPECT_GE(origin - (is_table ? 999 * 4 : 0), mock_driver::kMemory);
      EXPECT_LT(origin, mock_driver::kMemory + state().allocated_bytes);
    }
  }
  EXPECT_NE(state().launches[0].parameters, state().launches[1].parameters);
}

TEST_F(Autotune, EqualSegmentsAreTimedOnceEvenWithoutADisk) {
  ::setenv("FUSEWRIGHT_CACHE_DIR", "/dev/null/none", 1);
  favoured_wins();
  const size_t launches = state().launches.size();
  Plan plan = picker_plan();
  plan.buffers.push_back(plan.buffers.back());
  Step twin = plan.steps.at(0);
  for (Schedule& schedule : std::get<Segment>(twin.action).schedules) {
    for (Location& tensor : schedule.launches[0].bodies[0].tensors)
      tensor.buffer += tensor.buffer == 2 ? 1 : 0;
  }
  plan.steps.push_back(twin);
  autotune(plan, ShapeForm::Static, 0, kCallersStream);
  EXPECT_EQ(state().launches.size(), 2 * launches);
  EXPECT_EQ(kernel_of(plan, 0, 1).source, favoured.source);
}

TEST_F(Autotune, ACaptureOrAFullGpuLeavesTheChoiceOpen) {
  for (bool* blocker : {&state().capturing, &state().out_of_memory}) {
    *blocker = true;
    EXPECT_FALSE(favoured_wins());
    EXPECT_TRUE(state().launches.empty());
    *blocker = false;
  }
  EXPECT_TRUE(favoured_wins());
}

TEST_F(Autotune, AFailedLaunchIsAnErrorThatLeaksNothing) {
  state().launches_fail = true;
  EXPECT_ANY_THROW(favoured_wins());
}

TEST_F(Autotune, AnExecutorTunesOnlyIfAskedAndOnlyOnAGpu) {
  state().parameters_recorded = 0;
  const Shape sizes = {kSize};
  const Shape strides = {1};
  const std::vector<Operand> operands = {
      {{0, reinterpret_cast<void*>(0x1000)}, DType::Float32, sizes, strides},
      {{1, reinterpret_cast<void*>(0x2000)}, DType::Int64, sizes, strides}};
  const auto times = [&](bool asked, ExecutionTarget::Kind kind) {
    Executor executor(picker(), {.autotune = asked});
    Arena arena;
    executor.prepare(Signature(executor.declarations(), operands, {kind}, &arena), kCallersStream);
    return !state().launches.empty();
  };
  EXPECT_FALSE(times(false, ExecutionTarget::Kind::Cuda));
  EXPECT_FALSE(times(true, ExecutionTarget::Kind::Evaluator));
  EXPECT_TRUE(times(true, ExecutionTarget::Kind::Cuda));
}

}  // namespace
}  // namespace fusewright
