#include "runtime/program.h"

#include <gtest/gtest.h>
#include <malloc.h>

#include <array>
#include <atomic>
#include <numeric>

#include "ir/definition/fusion.h"
#include "runtime/executor.h"
#include "runtime/signature.h"
#include "runtime/simulator/simulator.h"
#include "runtime/support/arena.h"
#include "runtime/support/parallel.h"
#include "tests/runtime/scratch.h"
#include "tests/runtime/written_plan.h"
#include "tests/support/test_host.h"

namespace fusewright {
namespace {

// `number` picks what the kernel does.
std::vector<double> simulated(int number, TestHost& host) {
  static const ScratchFolder cache;
  ::setenv("FUSEWRIGHT_CACHE_DIR", cache.path().c_str(), 0);
  static const auto program = kernel_program(written_plan(R"(
    write(scratch + 32 + at, read(in + at));
    if (at < 31) write(out + at, read(scratch + 32 + at) + int(bits) + read(in - 4));
    if (number == 1 && at == 0) checked_index(5, 5, asserts, "pick: index out of range");
    if (number == 2 && at == 0) write(scratch + 64, 1);
    if (number == 3 && at == 0) write(const_cast<int*>(in), 1);)"),
                                             simulator_backend());
  std::vector<double> values(36);
  std::iota(values.begin(), values.end(), 0);
  const std::array inputs = {host.tensor(DType::Int32, {36}, values),
                             host.tensor(DType::Int32, {}, {static_cast<double>(number)})};
  Handles outputs;
  program->run(inputs, host, nullptr, outputs);
  return host.read(outputs.at(0));
}

TEST(SimulatedProgram, RunsAPlanAndReleasesWhatItIsDoneWith) {
  TestHost host;
  const std::vector<double> out = simulated(0, host);
  EXPECT_EQ(out[0], 1004);
  EXPECT_EQ(out[30], 1034);
  int32_t poisoned = 0;
  poison(std::as_writable_bytes(std::span(&poisoned, 1)));
  EXPECT_EQ(out[31], poisoned);
  EXPECT_EQ(host.live_handles(), 2);  // the number and the output
}

TEST(SimulatedProgram, RaisesAFailedAssertionAtOnceAndOwnFaultsWithTheGraph) {
  TestHost host;
  expect_error([&] { simulated(1, host); }, ErrorKind::Index, "pick: index out of range");
  expect_error([&] { simulated(2, host); }, ErrorKind::Internal, "with this graph");
  expect_error([&] { simulated(3, host); }, ErrorKind::Internal, "with this graph");
}

TEST(PackWorkspace, ReusesTheGapsOfDeadTemporariesAndLeavesOutputsOut) {
  Executable executable{.input_count = 1, .buffers = std::vector<BufferSpec>(6), .outputs = {{.buffer = 5}}};
  executable.steps = {
      {.assignments = {{.buffer = 1, .bytes = 300}, {.buffer = 2, .bytes = 1}}, .release = {0}},
      {.assignments = {{.buffer = 3, .inherited = 1, .bytes = 300}}},
      {.assignments = {{.buffer = 4, .bytes = 512}, {.buffer = 5, .bytes = 9000}}}};
  const WorkspaceLayout layout = pack_workspace(executable);
  EXPECT_EQ(layout.offsets,
            (std::vector<std::optional<int64_t>>{std::nullopt, 0, 512, 768, 0, std::nullopt}));
  EXPECT_EQ(layout.bytes, 1280);
}

TEST(ChooseSchedule, TakesTheFirstThatHardlySpillsOrElseTheLeastOfFour) {
  const auto choice_and_tries = [](const std::vector<int>& spills) {
    int tries = 0;
    const int index = choose_schedule(length(spills), [&](int candidate) {
      ++tries;
      return spills[candidate];
    });
    return std::pair(index, tries);
  };
  EXPECT_EQ(choice_and_tries({24, 0}), std::pair(0, 1));
  EXPECT_EQ(choice_and_tries({32, 8, 0}), std::pair(1, 2));
  EXPECT_EQ(choice_and_tries({200, 100, 100, 300, 0}), std::pair(1, 4));
  EXPECT_EQ(choice_and_tries({200}), std::pair(0, 1));
}

TEST(ProgramCache, DropsWhatWasUsedLongestAgo) {
  ProgramCache cache(2);
  const auto program = evaluator_program({}, Precision::Declared);
  cache.insert(Shape{1}, program);
  cache.insert(Shape{1, 0}, program);
  EXPECT_EQ(cache.find(Shape{1}), program);
  cache.insert(Shape{3}, program);
  EXPECT_EQ(cache.find(Shape{1, 0}), nullptr);
  EXPECT_EQ(cache.find(Shape{1}), program);
  EXPECT_EQ(cache.find(Shape{3}), program);
}

TEST(ProgramCache, BoundsAnExecutorsMemoryOver100000Shapes) {
  const auto fusion = std::make_shared<Fusion>();
  fusion->output(fusion->map(Op::Neg, {fusion->tensor_input(DType::Float32, {-1})}));
  Executor executor(fusion);
  const int64_t stride = 1;
  size_t warm_bytes = 0;
  for (int64_t size = 1; size <= 100'000; ++size) {
    const std::array operands = {Operand{{}, DType::Float32, {&size, 1}, {&stride, 1}}};
    Arena arena;
    executor.prepare(Signature(executor.declarations(), operands, {}, &arena));
    if (size == 1000) warm_bytes = ::mallinfo2().uordblks;
  }
  EXPECT_LT(::mallinfo2().uordblks, warm_bytes + (size_t{64} << 10));
}

TEST(RunInParallel, RunsEachTaskOnceAndPassesAnErrorOn) {
  std::atomic<int> sum = 0;
  run_in_parallel(100, [&](int k) { sum += k; });
  EXPECT_EQ(sum, 4950);
  expect_error([] { run_in_parallel(9, [](int k) { ensure(k != 5, "task ", k); }); }, ErrorKind::Internal,
               "task 5");
}

struct Floats {
  uint64_t address = 0;
  int64_t count = 0;
  int64_t stride = 1;
  bool written = false;
};

std::vector<InputFacts> facts_of(const std::vector<Floats>& inputs, ExecutionTarget target = {}) {
  std::vector<InputDeclaration> declarations;
  std::vector<Operand> operands;
  for (const Floats& input : inputs) {
    declarations.push_back({.sizes = {-1}, .written = input.written});
    operands.push_back(
        {{0, reinterpret_cast<void*>(input.address)}, DType::Float32, {&input.count, 1}, {&input.stride, 1}});
  }
  Arena arena;
  return Signature(declarations, operands, target, &arena).facts();
}

TEST(Signature, StatesAlignment) {
  const auto facts = facts_of({{1024, 3, -2}, {1028, 1}, {1032, 1}, {1, 0}});
  EXPECT_EQ(facts[0], (InputFacts{.sizes = {3}, .strides = {-2}, .alignment = 16}));
  EXPECT_EQ(facts[1].alignment, 4);
  EXPECT_EQ(facts[2].alignment, 8);
  EXPECT_EQ(facts[3].alignment, 16);
}

TEST(Signature, RefusesAnAddressOffItsTypeOnlyOnAGpu) {
  const std::vector<Floats> inputs = {{1024, 1}, {1026, 1}};
  EXPECT_EQ(facts_of(inputs, {ExecutionTarget::Kind::Simulator})[1].alignment, 16);
  expect_error([&] { facts_of(inputs, {ExecutionTarget::Kind::Cuda}); }, ErrorKind::Value,
               "input 1 should be aligned");
}

TEST(Signature, ClassesTheInputsThatOverlapAWrittenOne) {
  const std::vector<Floats> inputs = {{1060, 8, -1},                  // reaches back into the next
                                      {1000, 9, 1, true}, {960, 10},  // ends where that begins
                                      {2000, 4},                      // this and the next are only read
                                      {2000, 4},          {3000, 4, 1, true}, {3000, 0},  // empty
                                      {1004, 1}};
  std::vector<int> classes;
  for (const InputFacts& facts : facts_of(inputs)) classes.push_back(facts.overlap_class);
  EXPECT_EQ(classes, (std::vector{0, 0, -1, -1, -1, -1, -1, 0}));
}

TEST(Signature, HoldsOnlyTheNumbersThatSetAShape) {
  using Kind = InputDeclaration::Kind;
  const std::vector<InputDeclaration> declarations = {{Kind::Number, DType::Int32, {}, true},
                                                      {Kind::Number, DType::Float32, {}, true},
                                                      {Kind::Number, DType::Int32}};
  int32_t integer = -1;
  float real = 2.5F;
  const std::array operands = {Operand{{0, &integer}, DType::Int32}, Operand{{1, &real}, DType::Float32},
                               Operand{{2, &integer}, DType::Int32}};
  Arena arena;
  const auto facts = Signature(declarations, operands, {}, &arena).facts();
  EXPECT_EQ(facts[0].value, Scalar::integer(-1));
  EXPECT_EQ(facts[1].value, Scalar::real(2.5));
  EXPECT_EQ(facts[2].value, std::nullopt);
}

}  // namespace
}  // namespace fusewright
