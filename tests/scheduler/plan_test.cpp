// Planning from end to end: where graphs are cut, the order of the steps, and buffer lifetimes.
#include "scheduler/plan.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "ir/builder.h"
#include "ir/passes/simplifier.h"
#include "scheduler/plan_text.h"
#include "scheduler/planner.h"

namespace fusewright {
namespace {

constexpr DType kFloat = DType::Float32;

std::vector<BufferId> buffers_used(const Step& step) {
  std::vector<BufferId> used;
  if (const auto* call = std::get_if<Call>(&step.action)) {
    for (const TensorRef& argument : call->arguments) used.push_back(argument.buffer);
  } else if (const auto* segment = std::get_if<Segment>(&step.action)) {
    for (const Launch& launch : segment->schedules.at(0).launches) {
      for (const Body& body : launch.bodies) {
        for (const Location& location : body.tensors) used.push_back(location.buffer);
      }
    }
  }
  return used;
}

// Every buffer exists while it is used, and only inputs and outputs are left at the end.
void expect_sound_lifetimes(const Plan& plan) {
  std::set<BufferId> live = {kWorkspace, kImmediate};
  for (BufferId input = 0; input < length(plan.graph.inputs); ++input) live.insert(input);
  for (const Step& step : plan.steps) {
    live.insert(step.allocate.begin(), step.allocate.end());
    for (const BufferId buffer : buffers_used(step)) EXPECT_TRUE(live.contains(buffer)) << plan_text(plan);
    if (const auto* call = std::get_if<Call>(&step.action)) {
      for (const auto& result : call->results) live.insert(result.value_or(kWorkspace));
    }
    for (const BufferId buffer : step.release) EXPECT_EQ(live.erase(buffer), 1U);
  }
  for (const TensorRef& output : plan.outputs) EXPECT_TRUE(live.contains(output.buffer));
  for (const TensorRef& output : plan.outputs) live.erase(output.buffer);
  EXPECT_LT(*live.rbegin(), length(plan.graph.inputs));
}

class Segmenter : public testing::Test {
 protected:
  Plan planned(std::string_view target = "sm_90") const {
    Plan plan = make_plan(simplify(b.graph()), device_for_target(target));
    expect_sound_lifetimes(plan);
    return plan;
  }

  void expect_steps(size_t count, const std::string& reason = "") const {
    const Plan plan = planned();
    EXPECT_EQ(plan.steps.size(), count) << plan_text(plan);
    EXPECT_NE(plan_text(plan).find(reason), std::string::npos) << plan_text(plan);
  }

  NodeId less_sum(NodeId value, int axis) {
    return b.map(Op::Sub, {value, b.broadcast(b.reduce(Reducer::Sum, value, {axis}), b.shape(value))});
  }

  Builder b;
  NodeId x = b.input(kFloat, {4096, 4096});
};

TEST_F(Segmenter, AViewOfAnInputNeedsNoStep) {
  b.output(b.slice(b.permute(x, {1, 0}), 0, 2, 5));
  expect_steps(0);
  EXPECT_EQ(planned().outputs.at(0).offset, 2);
}

TEST_F(Segmenter, ChainedRowReductionsAreOneKernelWithNoBufferBetween) {
  b.output(less_sum(less_sum(less_sum(x, 1), 1), 1));
  expect_steps(1);
  EXPECT_EQ(planned().buffers.size(), 2U);
}

TEST_F(Segmenter, ReadersOfOneTensorShareAKernel) {
  b.output(b.map(Op::Exp, {x}));
  b.output(b.reduce(Reducer::Max, x, {1}));
  b.output(b.reduce(Reducer::Sum, x, {0}));
  expect_steps(1);
}

TEST_F(Segmenter, AReductionOfEverythingIsSplitFromItsUse) {
  b.output(b.map(Op::Sub, {x, b.broadcast(b.reduce(Reducer::Sum, x, {0, 1}), b.shape(x))}));
  expect_steps(2, "split from step 0: the reduction is spread over the whole GPU");
}

TEST_F(Segmenter, ACallStaysBetweenItsArgumentAndItsResult) {
  const NodeId before = b.map(Op::Exp, {x});
  const NodeId result = b.opaque_result(b.opaque({.name = "f"}, {before}), 0, kFloat, b.shape(x), {4096, 1});
  b.output(b.map(Op::Add, {before, result}));
  expect_steps(3, "step 1: call f");
}

TEST_F(Segmenter, AKernelThatFreesMemoryRunsBeforeTheNextCall) {
  std::vector<NodeId> results;
  for (int k = 0; k < 3; ++k) {
    results.push_back(
        b.opaque_result(b.opaque({.callee = k, .name = "f"}, {}), 0, kFloat, {8192, 8192}, {8192, 1}));
  }
  for (const NodeId result : results) b.output(b.reduce(Reducer::Sum, result, {1}));
  const Plan plan = planned();
  ASSERT_EQ(plan.steps.size(), 6U) << plan_text(plan);
  for (size_t k = 0; k < 6; ++k) EXPECT_EQ(std::holds_alternative<Call>(plan.steps[k].action), k % 2 == 0);
}

TEST_F(Segmenter, AKernelThatTakesMemoryWaitsForItsCall) {
  std::vector<NodeId> operands;
  for (int k = 0; k < 3; ++k)
    operands.push_back(b.store(b.cast(b.input(kFloat, {8192, 8192}), DType::Float64), {8192, 1}));
  for (int k = 0; k < 3; ++k) b.opaque({.callee = k, .name = "f"}, {operands[k]});
  const Plan plan = planned();
  ASSERT_EQ(plan.steps.size(), 6U) << plan_text(plan);
  for (size_t k = 0; k < 6; ++k) EXPECT_EQ(std::holds_alternative<Call>(plan.steps[k].action), k % 2 == 1);
}

TEST_F(Segmenter, AValueThatIsStoredAnywayIsNotStoredAgainForALaterKernel) {
  const NodeId sum = b.map(Op::Add, {b.cast(x, DType::Float64), b.input(DType::Float64, b.shape(x))});
  const NodeId stored = b.map(Op::Abs, {b.cast(sum, kFloat)});
  const NodeId result = b.opaque_result(b.opaque({.name = "f"}, {stored}), 0, kFloat, b.shape(x), {4096, 1});
  b.output(b.map(Op::Add, {stored, result}));
  EXPECT_EQ(planned().steps.at(0).allocate.size(), 1U);
}

TEST_F(Segmenter, DrawsThatDifferOnlyInTheirStreamsShareADomain) {
  const NodeId seed = b.input(DType::Int64, {});
  const Shape streams = {0, 7, INT64_MIN};
  for (const int64_t stream : streams) {
    b.opaque({.name = "f"},
             {b.random(seed, b.constant(Scalar::integer(stream), DType::Int64), {8192, 8192})});
  }
  std::set<const Domain*> domains;
  Shape numbers;
  const Plan plan = planned();
  for (const Step& step : plan.steps) {
    if (!std::holds_alternative<Segment>(step.action)) continue;
    const Body& body = std::get<Segment>(step.action).schedules.at(0).launches.at(0).bodies.at(0);
    domains.insert(body.domain.get());
    for (const auto [buffer, number] : body.tensors) {
      if (buffer == kImmediate) numbers.push_back(number);
    }
  }
  EXPECT_EQ(domains.size(), 1U);
  EXPECT_EQ(numbers, streams);
}

TEST_F(Segmenter, AnInputIsNotOverwrittenWhileOtherThreadsReadIt) {
  b.store_into(x, b.map(Op::Add, {x, b.permute(x, {1, 0})}));
  expect_steps(2, "other threads would read an input while it is being overwritten");
}

TEST_F(Segmenter, AnInputIsOverwrittenAtOnceByTheThreadsThatReadIt) {
  b.store_into(x, less_sum(x, 1));
  expect_steps(1);
  EXPECT_EQ(planned().buffers.size(), 1U);
}

TEST_F(Segmenter, ALongChainIsCutIntoKernelsOfBoundedSize) {
  NodeId value = x;
  for (int k = 0; k < 3000; ++k) value = b.map(k % 2 == 0 ? Op::Mul : Op::Add, {value, x});
  b.output(value);
  const Plan plan = planned();
  EXPECT_GT(plan.steps.size(), 1U);
  EXPECT_LT(plan.steps.size(), 30U);
  EXPECT_NE(plan_text(plan).find("one kernel would be too large"), std::string::npos);
}

TEST_F(Segmenter, SchedulesAreRankedAndFitTheirDevice) {
  b.output(less_sum(b.reshape(x, {64, 262144}), 1));
  for (const char* target : {"sm_75", "sm_80", "sm_90", "sm_100", "tiny"}) {
    const Plan plan = planned(target);
    for (const Step& step : plan.steps) {
      const std::vector<Schedule>& schedules = std::get<Segment>(step.action).schedules;
      EXPECT_TRUE(std::ranges::is_sorted(schedules, {}, &Schedule::microseconds));
      for (const Schedule& schedule : schedules) {
        EXPECT_LE(schedule.launches.at(0).bodies.at(0).tile.threads(), plan.device.max_threads_per_block);
        EXPECT_LE(schedule.launches.at(0).bodies.at(0).tile.cluster(), plan.device.max_cluster);
      }
    }
  }
}

}  // namespace
}  // namespace fusewright
