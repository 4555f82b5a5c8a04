// The CUDA backend, against the mock driver.
#include <gtest/gtest.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <thread>

#include "ir/fusion.h"
#include "runtime/arena.h"
#include "runtime/executor.h"
#include "runtime/stats.h"
#include "tests/runtime/mock_driver.h"
#include "tests/runtime/scratch.h"
#include "tests/runtime/written_plan.h"

namespace {
std::atomic<int64_t> heap_allocations = 0;
}  // namespace

[[gnu::noinline]] void* operator new(size_t bytes) {
  ++heap_allocations;
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }

namespace fusewright {
namespace {

using mock_driver::state;

void* address(uint64_t value) { return reinterpret_cast<void*>(value); }

// Hands out addresses 0x1000, 0x2000 and so on, which nothing reads.
class AddressHost final : public Host {
 public:
  Handle allocate(DType /*type*/, const Shape& /*sizes*/, const Shape& /*strides*/) override {
    device_at_allocation = mock_driver::current_device();
    ++allocated;
    return {allocated, address(0x1000 * allocated)};
  }
  Handle view(const Handle& base, const Shape& /*sizes*/, const Shape& /*strides*/,
              int64_t /*offset*/) override {
    return base;
  }
  std::vector<Handle> call(const Opaque& /*callee*/, std::span<const Handle> /*arguments*/) override {
    return {};
  }
  void release(const Handle& /*handle*/) override { ++released; }

  size_t allocated = 0;
  size_t released = 0;
  int device_at_allocation = -1;
};

class Cuda : public testing::Test {
 protected:
  void SetUp() override {
    static const ScratchFolder cache;
    ::setenv("FUSEWRIGHT_CACHE_DIR", cache.path().c_str(), 1);
    state() = {.parameters_recorded = 6};
  }

  static std::shared_ptr<const Program> program_on(int device, std::string_view body = "write(out, 1);") {
    return kernel_program(written_plan(body, {5, 64}), cuda_backend(device));
  }

  void run(const Program& program, void* stream = nullptr) {
    int32_t number = -2;
    Arena arena;
    Handles outputs(&arena);
    program.run(std::array{Handle{100, address(0x100000)}, Handle{101, &number}}, host, stream, outputs);
  }

  AddressHost host;
};

TEST_F(Cuda, LaunchesOnTheCallersStreamWithEveryKindOfArgument) {
  const int64_t launches = stats().launches;
  run(*program_on(0), address(0x77));
  ASSERT_EQ(state().launches.size(), 1U);
  const mock_driver::Launch& launch = state().launches[0];
  EXPECT_EQ(launch.name, "fw_test");
  EXPECT_EQ(launch.blocks, 5U);
  EXPECT_EQ(launch.threads, 64U);
  EXPECT_EQ(launch.stream, address(0x77));
  EXPECT_FALSE(launch.early || launch.large_clusters);
  EXPECT_EQ(std::vector(launch.parameters.begin(), launch.parameters.end() - 1),
            (std::vector<uint64_t>{0x100010, 0xfffffffe, 0x1000, 0x2000, 1000}));
  EXPECT_EQ(host.released, 2U);  // the workspace and the input
  EXPECT_EQ(stats().launches, launches + 1);
}

TEST_F(Cuda, AsksForLargeClustersAndEarlyLaunches) {
  PlannedKernels planned = written_plan("write(out, 2);", {32, 64, 16});
  planned.choices[0].kernels[0].launches_early = true;
  run(*kernel_program(std::move(planned), cuda_backend(0)));
  EXPECT_TRUE(state().launches.at(0).early);
  EXPECT_TRUE(state().launches.at(0).large_clusters);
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

TEST_F(Cuda, AnIndexFaultIsRaisedOnceByTheNextCallOnThatDevice) {
  const auto program = program_on(0);
  run(*program);
  *static_cast<int32_t*>(address(state().launches.at(0).parameters.back())) = 1;
  run(*program_on(1));
  expect_error([&] { run(*program); }, ErrorKind::Index, "earlier call on cuda:0");
  run(*program);
  EXPECT_EQ(state().launches.size(), 3U);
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
  cache.insert(Signature(declarations, operands, {}, &arena).words(), program_on(0));
  run(*program_on(0));
  state().recording = false;
  const int64_t before = heap_allocations;
  run(*cache.find(Signature(declarations, operands, {}, &arena).words()));
  EXPECT_EQ(heap_allocations, before);
}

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
    EXPECT_EQ(executor.execute(operands, {Place::Kind::Cuda, 1}, host).at(0).data, address(output));
  }
  EXPECT_EQ(state().modules, 1);
  EXPECT_EQ(state().launches.size(), 2U);
}

}  // namespace
}  // namespace fusewright
