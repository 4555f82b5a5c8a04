// Real threads, which also give ThreadSanitizer something to watch.
#include <gtest/gtest.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstdlib>

#include "ir/definition/fusion.h"
#include "runtime/cuda/nvrtc.h"
#include "runtime/executor.h"
#include "runtime/stats.h"
#include "runtime/support/fork_guard.h"
#include "runtime/support/parallel.h"
#include "tests/runtime/at_once.h"
#include "tests/runtime/scratch.h"
#include "tests/runtime/written_plan.h"
#include "tests/support/test_host.h"

namespace fusewright {
namespace {

constexpr int kThreads = 8;

class Threads : public testing::Test {
 protected:
  void SetUp() override { ::setenv("FUSEWRIGHT_CACHE_DIR", cache.path().c_str(), 1); }

  ScratchFolder cache;
};

std::shared_ptr<Fusion> row_sums_of(Op op) {
  auto fusion = std::make_shared<Fusion>();
  const auto mapped = fusion->map(op, {fusion->tensor_input(DType::Float32, {-1, -1})});
  fusion->output(fusion->reduce(Reducer::Sum, mapped, {1}, false));
  return fusion;
}

std::vector<double> on_filled(Executor& executor, ExecutionTarget::Kind kind, const Shape& sizes,
                              double value) {
  TestHost host;
  const Handle x = host.tensor(DType::Float32, sizes, std::vector(element_count(sizes), value));
  const Shape strides = row_major_strides(sizes);
  return host.read(
      executor.execute(std::array{Operand{x, DType::Float32, sizes, strides}}, {kind}, host).at(0));
}

TEST_F(Threads, EachShareLargeKernelsOnTheCpuAmongFurtherThreads) {
  Executor shared(row_sums_of(Op::Neg));
  at_once(4, [&](int thread) {
    const Shape sizes = thread % 2 == 0 ? Shape{2, 700'001} : Shape{1400, 1001};
    EXPECT_EQ(on_filled(shared, ExecutionTarget::Kind::Cpu, sizes, thread),
              std::vector(sizes[0], -static_cast<double>(sizes[1] * thread)));
  });
}

TEST_F(Threads, RunTheSameAndTheirOwnFusionsWhilePlansAreEvicted) {
  for (const ExecutionTarget::Kind kind :
       {ExecutionTarget::Kind::Evaluator, ExecutionTarget::Kind::Cpu, ExecutionTarget::Kind::Simulator}) {
    Executor shared(row_sums_of(Op::Neg), {.programs_kept = 2});
    at_once(kThreads, [&](int thread) {
      Executor own(row_sums_of(thread % 2 == 0 ? Op::Abs : Op::Neg));
      for (int call = 0; call < 6; ++call) {
        const Shape sizes = {2 + (call + thread) % 3, 200};
        EXPECT_EQ(on_filled(shared, kind, sizes, thread), std::vector(sizes[0], -200.0 * thread));
        EXPECT_EQ(on_filled(own, kind, sizes, call),
                  std::vector(sizes[0], (thread % 2 == 0 ? 200.0 : -200.0) * call));
      }
    });
  }
}

TEST_F(Threads, ShareOneCompileAndItsFailure) {
  const std::string source = written_kernel({}, "int* out", "out[at] = 8;").source;
  const int64_t compiled = stats().compiled;
  std::array<std::shared_ptr<const Binary>, kThreads> binaries;
  at_once(kThreads, [&](int thread) {
    binaries.at(thread) = compile_cuda(source, 90);
    expect_error([] { compile_cuda("no kernel", 90); }, ErrorKind::Internal, "rejected");
  });
  for (const auto& binary : binaries) EXPECT_EQ(binary, binaries[0]);
  EXPECT_EQ(stats().compiled, compiled + 1);
}

// Whether a child, forked now, finds that the check holds.
template <class Check>
bool holds_in_child(const Check& check) {
  const pid_t child = ::fork();
  // Not _exit, in which ThreadSanitizer reports the parent's threads as leaked.
  if (child == 0) ::syscall(SYS_exit_group, check() ? 0 : 1);
  int status = -1;
  return ::waitpid(child, &status, 0) == child && status == 0;
}

TEST(Fork, WaitsForOtherThreadsWorkAndForItsHelpers) {
  std::latch has_begun(1);
  std::atomic<bool> has_ended = false;
  const std::jthread worker([&] {
    const ForkGuard guard;
    has_begun.count_down();
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    run_on_large_stack([] { const ForkGuard nested; });
    has_ended = true;
  });
  has_begun.wait();
  EXPECT_TRUE(holds_in_child([&] {
    const ForkGuard guard;
    return has_ended.load();
  }));
}

TEST(Fork, DoesNotWaitForItsOwnThreadsWork) {
  const ForkGuard guard;
  EXPECT_TRUE(holds_in_child([] { return true; }));
}

}  // namespace
}  // namespace fusewright
