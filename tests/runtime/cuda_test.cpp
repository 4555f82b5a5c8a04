// The CUDA backend, against the mock driver.
#include <gtest/gtest.h>
#include <malloc.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <thread>

#include "runtime/cuda/context.h"
#include "runtime/stats.h"
#include "tests/runtime/at_once.h"
#include "tests/runtime/cuda_fixture.h"

namespace {
std::atomic<int64_t> heap_allocations = 0;
}  // namespace

[[gnu::noinline]] void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  ++heap_allocations;
  return std::malloc(bytes);
}
[[gnu::noinline]] void* operator new(size_t bytes) {
  if (void* memory = operator new(bytes, std::nothrow)) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }

namespace fusewright {
namespace {

TEST_F(Cuda, LaunchesOnTheCallersStreamWithEveryKindOfArgument) {
  const int64_t launches = stats().launches;
  run(*program_on(0), address(0x77));
  ASSERT_EQ(state().launches.size(), 1U);
  const mock_driver::Launch& launch = state().launches[0];
  EXPECT_EQ(launch.name, "fw_test");
  EXPECT_EQ(launch.blocks, 5U);
  EXPECT_EQ(launch.threads, 64U);
  EXPECT_EQ(launch.stream, address(0x77));
  EXPECT_FALSE(launch.is_dependent || launch.large_clusters);
  EXPECT_EQ(launch.parameters, (std::vector<uint64_t>{0x100010, 0xfffffffe, 0x1000, 0x2000, 1000, 1}));
  EXPECT_EQ(host.released, 2U);  // the workspace and the input
  EXPECT_EQ(stats().launches, launches + 1);
}

TEST_F(Cuda, AsksForLargeClustersAndDependentLaunches) {
  CompiledPlan compiled = written_plan("write(out, 2);", {32, 64, 16});
  compiled.executable.steps[0].kernels[0].is_dependent_launch = true;
  run(*kernel_program(std::move(compiled), cuda_backend(0)));
  EXPECT_TRUE(state().launches.at(0).is_dependent);
  EXPECT_TRUE(state().launches.at(0).large_clusters);
}

TEST_F(Cuda, AKernelThatCouldCrowdWaitsForAnEmptyGpu) {
  for (const auto& [crowding_registers, is_dependent] : {std::pair(255, false), {1, true}}) {
    CompiledPlan compiled = written_plan("write(out, 2);", {32, 64, 1});
    compiled.executable.steps[0].kernels[0].is_dependent_launch = true;
    compiled.executable.steps[0].kernels[0].crowding_registers = crowding_registers;
    run(*kernel_program(std::move(compiled), cuda_backend(0)));
    EXPECT_EQ(state().launches.back().is_dependent, is_dependent);
  }
}

TEST_F(Cuda, AFreshThreadGetsTheDevicesContextForTheCallOnly) {
  std::thread([&] {
    run(*program_on(1));
    EXPECT_EQ(mock_driver::current_device(), -1);
  }).join();
  EXPECT_EQ(state().launches.at(0).device, 1);
  EXPECT_EQ(host.device_at_allocation, 1);
}

TEST_F(Cuda, AFailedLaunchIsAnErrorThatRestoresTheCallersContext) {
  ASSERT_TRUE(cuda_backend(0).enter());
  state().launches_fail = true;
  expect_error([&] { run(*program_on(1)); }, ErrorKind::Environment, "launch fw_test: the mock refuses");
  EXPECT_EQ(mock_driver::current_device(), 0);
  cuda_backend(0).leave();
}

TEST_F(Cuda, AFirstCallWorksDuringCaptureAndLoadsEachKernelOnce) {
  state().capturing = true;
  run(*program_on(0, "write(out, 3);"));
  run(*program_on(0, "write(out, 3);"));
  EXPECT_EQ(state().launches.size(), 2U);
  EXPECT_EQ(state().modules, 1);
  EXPECT_FALSE(mock_driver::capture_mode_is_relaxed());
}

TEST_F(Cuda, ACallersOwnContextOnThatDeviceIsKeptForItsStreamsSake) {
  const auto program = program_on(0, "write(out, 4);");
  CUcontext own = mock_driver::new_context(0);
  cuCtxPushCurrent(own);
  run(*program);
  run(*program);
  run(*program_on(1, "write(out, 4);"));
  cuCtxPopCurrent(&own);
  run(*program);
  const std::vector<mock_driver::Launch>& launches = state().launches;
  EXPECT_EQ(launches.at(1).context, own);
  EXPECT_EQ(launches.at(2).device, 1);
  EXPECT_NE(launches.at(3).context, own);
  EXPECT_EQ(state().modules, 3);
}

TEST_F(Cuda, AProgramOutlivesAResetOfItsDevice) {
  const auto program = program_on(0, "write(out, 5);");  // which no other test has loaded
  run(*program);
  mock_driver::reset(0);
  run(*program);
  EXPECT_EQ(state().launches.size(), 2U);
  EXPECT_EQ(state().modules, 2);
}

class Unloading : public Cuda {
 protected:
  void SetUp() override {
    Cuda::SetUp();
    cuCtxPushCurrent(mock_driver::new_context(0));
  }
  void TearDown() override {
    CUcontext own = nullptr;
    cuCtxPopCurrent(&own);
    Cuda::TearDown();
  }

  // The mock reads only the first bytes of a cubin.
  static std::shared_ptr<const Module> load_new() {
    return Context::current(driver()).module({"fw_test", std::make_shared<Binary>(Binary{"\177ELF"})});
  }
  static void load_and_drop_many() {
    for (size_t k = 0; k < 3 * kUnusedModulesKept; ++k) load_new();
  }
};

TEST_F(Unloading, SparesLiveProgramsAndBoundsTheRest) {
  const auto program = program_on(0);
  load_and_drop_many();
  EXPECT_LE(state().modules, static_cast<int>(kUnusedModulesKept) + 2);
  run(*program);  // the mock refuses a kernel that is unloaded
  EXPECT_EQ(state().launches.size(), 1U);
}

TEST_F(Unloading, SparesTheKernelsOfACapturedGraphUntilItIsDestroyed) {
  const auto modules_loaded_by_a_call = [&] {
    load_and_drop_many();
    while (state().modules > static_cast<int>(kUnusedModulesKept))
      load_new();  // so that the call unloads none
    const int before = state().modules;
    run(*program_on(0), address(0x77));
    return state().modules - before;
  };
  EXPECT_EQ(modules_loaded_by_a_call(), 1);
  state().capturing = true;
  EXPECT_EQ(modules_loaded_by_a_call(), 1);
  state().capturing = false;
  EXPECT_EQ(modules_loaded_by_a_call(), 0);
  mock_driver::destroy_graphs();
  EXPECT_EQ(modules_loaded_by_a_call(), 1);
}

TEST(SharedCache, DropsTheOldestUnusedValuesOnceThereAreTooMany) {
  SharedCache<int, int> cache;
  for (int k = 0; k < 6; ++k) cache.insert(k, std::make_shared<int>(k));
  const auto held = cache.find(0);
  cache.find(1);
  EXPECT_TRUE(cache.trim(5).empty());
  EXPECT_EQ(cache.trim(4).size(), 3U);
  for (int k = 0; k < 6; ++k) EXPECT_EQ(cache.contains(k), k == 0 || k == 1 || k == 5) << k;
}

TEST_F(Cuda, EightThreadsCompileAndRunTheSameAndTheirOwnFusionsOnTwoDevices) {
  constexpr int kThreads = 8;
  constexpr int kCalls = 20;
  state().parameters_recorded = 0;
  Executor shared(softmax());
  at_once(kThreads, [&](int thread) {
    const auto fusion = std::make_shared<Fusion>();
    const Op op = thread < kThreads / 2 ? Op::Sin : Op::Cos;
    fusion->output(fusion->map(op, {fusion->tensor_input(DType::Float32, {-1, -1})}));
    Executor own(fusion);
    for (int k = 0; k < kCalls; ++k) {
      call(k % 2 == 0 ? shared : own, 64 + k % 3, 256, thread % 2, address(1 + thread));
    }
    EXPECT_EQ(mock_driver::current_device(), -1);
  });
  ASSERT_EQ(state().launches.size(), size_t{kThreads} * kCalls);
  for (const mock_driver::Launch& launch : state().launches) {
    const auto thread = static_cast<int>(reinterpret_cast<uintptr_t>(launch.stream)) - 1;
    EXPECT_EQ(launch.device, thread % 2);
    EXPECT_EQ(launch.name.find(thread < kThreads / 2 ? "cos" : "sin"), std::string::npos);
  }
}

TEST_F(Cuda, ADeviceThatDoesNotExistIsAnError) {
  expect_error([] { cuda_backend(2); }, ErrorKind::Value, "cuda:2 does not exist");
}

TEST_F(Cuda, AWarmRunTakesNothingFromTheHeap) {
  const std::vector<InputDeclaration> declarations = {{.sizes = {36}, .written = true}};
  const Shape sizes = {36};
  const std::array operands = {Operand{{0, address(0x100000)}, DType::Int32, sizes, sizes}};
  Arena arena;
  ProgramCache cache(1);
  cache.insert(Signature(declarations, operands, {}, &arena).key(), program_on(0));
  run(*program_on(0));
  state().recording = false;
  const int64_t before = heap_allocations;
  run(*cache.find(Signature(declarations, operands, {}, &arena).key()));
  EXPECT_EQ(heap_allocations, before);
}

class ManyShapes : public Cuda {
 protected:
  static void expect_bounded_over(int64_t shapes) {
    constexpr int64_t kWarmShapes = 1000;  // more than the plans that are kept
    state().recording = false;
    const auto fusion = std::make_shared<Fusion>();
    fusion->output(fusion->map(Op::Neg, {fusion->tensor_input(DType::Float32, {-1, -1})}));
    Executor executor(fusion);
    size_t warm_bytes = 0;
    for (int64_t shape = 0; shape < shapes; ++shape) {
      call(executor, 2 + shape % 997, 2 + shape % 1009);
      if (shape == kWarmShapes) warm_bytes = ::mallinfo2().uordblks;
    }
    EXPECT_LT(::mallinfo2().uordblks, warm_bytes + (size_t{2} << 20));
    EXPECT_LE(state().modules, 32);
  }
};

TEST_F(ManyShapes, TakeBoundedMemoryAndFewKernels) { expect_bounded_over(4000); }
// Slow; --gtest_also_run_disabled_tests runs it.
TEST_F(ManyShapes, DISABLED_TakeNoMoreAt100000) { expect_bounded_over(100'000); }

TEST_F(Cuda, DescribesTheDeviceThatIsThere) {
  const Device typical = device_for_target("sm_90");
  const Device whole = cuda_backend(0).device();
  EXPECT_EQ(whole.name, "Mock H100");
  EXPECT_EQ(whole.max_cluster, 16);
  EXPECT_EQ(whole.bytes_per_microsecond, typical.bytes_per_microsecond);
  const Device slice = cuda_backend(1).device();
  EXPECT_EQ(slice.multiprocessors, 16);
  EXPECT_EQ(slice.max_cluster, 8);
  EXPECT_LT(slice.bytes_per_microsecond, typical.bytes_per_microsecond / 7);
}

TEST_F(Cuda, AnExecutorCompilesOnceAndLaunchesEachCall) {
  const auto fusion = std::make_shared<Fusion>();
  fusion->output(fusion->map(Op::Exp, {fusion->tensor_input(DType::Float32, {-1})}));
  Executor executor(fusion);
  state().parameters_recorded = 0;
  const Shape sizes = {4096};
  const Shape strides = {1};
  const std::array operands = {Operand{{100, address(0x100000)}, DType::Float32, sizes, strides}};
  for (const uint64_t output : {0x1000, 0x2000}) {
    EXPECT_EQ(executor.execute(operands, {ExecutionTarget::Kind::Cuda, 1}, host).at(0).data, address(output));
  }
  EXPECT_EQ(state().modules, 1);
  EXPECT_EQ(state().launches.size(), 2U);
}

}  // namespace
}  // namespace fusewright
