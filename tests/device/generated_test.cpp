// Generated kernels that are changed by hand: with faults that the simulator must find, or with another tile.
#include <gtest/gtest.h>

#include "ir/builder.h"
#include "ir/support/error.h"
#include "scheduler/planner.h"
#include "scheduler/tiling/tile_kinds.h"
#include "tests/device/written_kernel.h"

namespace fusewright {
namespace {

constexpr int64_t kRows = 4;
constexpr int64_t kColumns = 4096;

// Divides each row by its sum, with several warps to a row.
class GeneratedKernel : public testing::Test {
 protected:
  void SetUp() override {
    Builder b;
    const NodeId x = b.input(DType::Float32, {kRows, kColumns});
    b.output(b.map(Op::Div, {x, b.broadcast(b.reduce(Reducer::Sum, x, {1}), b.shape(x))}));
    const Plan plan = make_plan(b.graph(), device_for_target("sm_80"), {.tile_filter = {{TileKind::Held}}});
    const Launch& launch = std::get<Segment>(plan.steps.at(0).action).schedules.at(0).launches.at(0);
    kernel = generate_kernel(launch, plan.device, ShapeForm::Static);
  }

  // In the kernel's own text, after its helpers.
  void plant(const std::string& right, const std::string& wrong) {
    const size_t place = kernel.source.find(right, kernel.source.find("// Computes:"));
    ASSERT_NE(place, std::string::npos) << kernel.source;
    kernel.source.replace(place, right.size(), wrong);
  }

  std::string fault() {
    Arguments arguments;
    for (const Argument& argument : kernel.arguments) {
      if (argument.kind != Argument::Kind::Pointer) {
        arguments.add(argument.bits);
      } else if (argument.location.buffer == 0) {
        arguments.add(input);
      } else {
        arguments.add(output);
      }
    }
    try {
      simulate(kernel, arguments.words, arguments.regions);
    } catch (const Error& error) {
      return error.what();
    }
    return "";
  }

  Kernel kernel;
  const std::vector<float> input = std::vector<float>(kRows * kColumns, 3);
  std::vector<float> output = std::vector<float>(kRows * kColumns);
};

TEST_F(GeneratedKernel, RunsAsItIs) {
  EXPECT_EQ(fault(), "");
  EXPECT_EQ(output, std::vector<float>(kRows * kColumns, 1.0F / kColumns));
}

TEST_F(GeneratedKernel, FailsWithAStoreOutOfBounds) {
  plant("(out0 + ", "(out0 + 4 + ");
  const std::string message = fault();
  EXPECT_TRUE(message.find("store") != std::string::npos && message.ends_with("is out of bounds")) << message;
}

TEST_F(GeneratedKernel, FailsWithoutItsBarrier) {
  plant("block_barrier();", "");
  const std::string message = fault();
  EXPECT_NE(message.find("shared"), std::string::npos) << message;
}

// The search prefetches all tensors or none, but each has its own choice.
TEST(Prefetch, OfOneTensorGivesTheSameResults) {
  constexpr int64_t kOddColumns = 3001;
  Builder b;
  const NodeId x = b.input(DType::Float32, {kRows, kOddColumns});
  const NodeId y = b.broadcast(b.input(DType::Float32, {1, kOddColumns}), b.shape(x));
  const NodeId dot = b.reduce(Reducer::Sum, b.map(Op::Mul, {x, y}), {1});
  b.output(b.map(Op::Add, {x, b.broadcast(dot, b.shape(x))}));
  std::array<std::vector<float>, 2> inputs;
  std::vector<float> dots(kRows);
  for (int64_t k = 0; k < kRows * kOddColumns; ++k)
    dots[k / kOddColumns] += inputs[0].emplace_back(k % 7) * inputs[1].emplace_back(k % kOddColumns % 11);
  std::vector<float> expected = inputs[0];
  for (int64_t k = 0; k < kRows * kOddColumns; ++k) expected[k] += dots[k / kOddColumns];

  for (const TileKind kind : {TileKind::Staged, TileKind::Peeled}) {
    const TileFilter filter{{TileKind::Streamed, TileKind::Prefetch, kind}};
    const Plan plan = make_plan(b.graph(), device_for_target("tiny"), {.tile_filter = filter});
    Launch launch = std::get<Segment>(plan.steps.at(0).action).schedules.at(0).launches.at(0);
    Body& body = launch.bodies.at(0);
    ASSERT_TRUE(matches(filter, *body.domain, body.tile));
    ASSERT_EQ(body.tile.prefetched.count(), 2);
    const std::string of_both = generate_kernel(launch, plan.device, ShapeForm::Static).source;
    body.tile.prefetched.reset(0);
    const Kernel kernel = generate_kernel(launch, plan.device, ShapeForm::Static);
    EXPECT_NE(kernel.source, of_both);

    std::vector<float> sums(expected.size());
    Arguments arguments;
    for (const Argument& argument : kernel.arguments) {
      if (argument.kind != Argument::Kind::Pointer) {
        arguments.add(argument.bits);
      } else {
        arguments.add(argument.location.buffer < 2 ? inputs.at(argument.location.buffer) : sums);
      }
    }
    simulate(kernel, arguments.words, arguments.regions);
    EXPECT_EQ(sums, expected);
  }
}

}  // namespace
}  // namespace fusewright
