// Drivers and GPUs that are not as they should be.
#include <gtest/gtest.h>

#include <cstdio>
#include <functional>

#include "runtime/backend.h"
#include "runtime/cuda/driver.h"
#include "runtime/cuda/nvrtc.h"
#include "tests/runtime/cuda_fixture.h"

namespace fusewright {
namespace {

// A process learns its driver's version and its GPUs only once.
void in_fresh_process(const std::function<void()>& test) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto run_and_exit = [&] {
    test();
    const testing::TestResult& result = *testing::UnitTest::GetInstance()->current_test_info()->result();
    for (int k = 0; k < result.total_part_count(); ++k)
      std::fputs(result.GetTestPartResult(k).message(), stderr);
    std::exit(result.Failed() ? 1 : 0);
  };
  EXPECT_EXIT(run_and_exit(), testing::ExitedWithCode(0), "");
}

TEST_F(Cuda, ADriverThatCannotStartSaysWhatToDoAndIsTriedAgain) {
  in_fresh_process([] {
    state().version = 11080;
    expect_error(driver, ErrorKind::Environment, "is for CUDA 11.8, but 12.0 or later is needed");
    state().version = 12000;
    for (const auto& [result, advice] : {std::pair(CUDA_ERROR_STUB_LIBRARY, "stub"),
                                         {CUDA_ERROR_NO_DEVICE, "CUDA_VISIBLE_DEVICES"},
                                         {CUDA_ERROR_NOT_INITIALIZED, "'spawn'"},
                                         {CUDA_ERROR_SYSTEM_DRIVER_MISMATCH, "reboot"}}) {
      state().start_result = result;
      expect_error(driver, ErrorKind::Environment, advice);
    }
    state().start_result = CUDA_SUCCESS;
    EXPECT_EQ(cuda_device_count(), 2);
  });
}

TEST_F(Cuda, ADriverOlderThanNvrtcRunsWhatItCanAndOtherwiseNamesTheWheel) {
  if (nvrtc_info().major == 12 && nvrtc_info().minor == 2) GTEST_SKIP() << "needs an NVRTC newer than 12.2";
  in_fresh_process([this] {
    state().version = 12020;
    state().module_result = CUDA_ERROR_INVALID_IMAGE;
    expect_error([] { program_on(0); }, ErrorKind::Environment,
                 "Update the driver, or run `pip install --upgrade 'nvidia-cuda-nvrtc-cu12==12.2.*'`");
    state().module_result = CUDA_ERROR_OUT_OF_MEMORY;
    EXPECT_THROW(program_on(0), OutOfDeviceMemory);
    state().module_result = CUDA_SUCCESS;
    CompiledPlan compiled = written_plan("write(out, 1);");
    compiled.executable.steps[0].kernels[0].is_dependent_launch = true;
    run(*kernel_program(std::move(compiled), cuda_backend(0)));
    EXPECT_FALSE(state().launches.at(0).is_dependent);
  });
  EXPECT_EQ(advice_on_nvrtc_for_driver(12010), "Update the driver to release 535 or later.");
}

TEST_F(Cuda, AGpuNewerThanNvrtcGetsItsFamilysCubinOrTheNameOfAWheelForItsDriver) {
  in_fresh_process([this] {
    state().architecture = 99;
    run(*program_on(0));
    EXPECT_EQ(state().launches.size(), 1U);
    state().architecture = 990;
    expect_error([] { program_on(1); }, ErrorKind::Environment,
                 "pip install --upgrade 'nvidia-cuda-nvrtc<14'");
    state().version = 12080;
    expect_error([] { program_on(1); }, ErrorKind::Environment, "'nvidia-cuda-nvrtc-cu12<13'");
  });
}

TEST_F(Cuda, AGpuThatCannotHoldAClusterGetsAnotherPlan) {
  in_fresh_process([] {
    state() = {.largest_cluster = 1};
    const ExecutorOptions named{.plan_for = device_for_target("sm_90"),
                                .planning = {.tile_filter = {{TileKind::Cluster}}}};
    const std::vector<InputFacts> inputs = {{DType::Float32, {64, 1 << 17}, {1 << 17, 1}}};
    Executor executor(softmax());
    ASSERT_GT(executor.plan(inputs, cuda_backend(0).device()).executable.steps.at(0).kernels.at(0).cluster,
              1);
    call(executor, 64, 1 << 17);
    EXPECT_FALSE(state().launches.empty());
    EXPECT_EQ(executor.plan(inputs, cuda_backend(0).device()).executable.steps.at(0).kernels.at(0).cluster,
              1);
    Executor insisting(softmax(), named);
    expect_error([&] { call(insisting, 64, 1 << 17); }, ErrorKind::Environment, "cannot hold the cluster");
  });
}

TEST_F(Cuda, NoMemoryToLoadAKernelLeaksNothingAndTheNextCallWorks) {
  state().parameters_recorded = 0;
  Executor executor(softmax());
  for (CUresult* result : {&state().module_result, &state().function_result}) {
    *result = CUDA_ERROR_OUT_OF_MEMORY;
    EXPECT_THROW(call(executor, 33, 77), OutOfDeviceMemory);
    EXPECT_EQ(state().modules, 0);
    EXPECT_EQ(mock_driver::current_device(), -1);
    EXPECT_FALSE(mock_driver::capture_mode_is_relaxed());
    *result = CUDA_SUCCESS;
  }
  call(executor, 33, 77);
  EXPECT_EQ(state().launches.size(), 1U);
}

TEST_F(Cuda, AStickyErrorSaysThatAnEarlierKernelMayBeTheCause) {
  state().launches_fail = true;
  expect_error([&] { run(*program_on(0)); }, ErrorKind::Environment, "CUDA_LAUNCH_BLOCKING");
}

}  // namespace
}  // namespace fusewright
