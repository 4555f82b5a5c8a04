#include "runtime/simulator/simulator.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <thread>

#include "ir/support/error.h"
#include "runtime/simulator/host_compiler.h"
#include "runtime/stats.h"
#include "runtime/support/files.h"
#include "tests/device/written_kernel.h"
#include "tests/runtime/scratch.h"

namespace fusewright {
namespace {

constexpr std::string_view kShorthands = R"(
  const auto read = [](const int* p) { return get(load<1, 4>(p), 0); };
  const auto write = [](int* p, int value) { store<4>(p, Vec<int, 1>{{u32(value)}}); };
  const int thread = threadIdx.x;
)";

template <class Action>
std::string error_of(Action action, ErrorKind kind = ErrorKind::Internal) {
  try {
    action();
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), kind) << error.what();
    return error.what();
  }
  return "no error";
}

struct Case {
  std::string_view body;
  std::string_view expected;  // a part of the message
};

// The cases share a kernel, which has 256 read-only ints in `in`, as many in `out`, and 64 shared `slots`.
void expect_outcomes(Dimensions size, const std::vector<Case>& cases) {
  std::string body = text(kShorthands, "SHARED int slots[64]; SHARED int others[64];\n");
  for (size_t which = 0; which < cases.size(); ++which) {
    body += text("if (which == ", which, ") { ", cases[which].body, " }\n");
  }
  const Kernel kernel = written_kernel(size, "const int* in, int* out, u64 which", body);
  for (size_t which = 0; which < cases.size(); ++which) {
    // With a gap between them, which not every allocator would leave.
    std::vector<std::byte> memory(3072);
    const Region in = {memory.data(), 1024, false};
    const Region out = {memory.data() + 2048, 1024, true};
    const std::string message = error_of([&] { run_simulated(kernel, in, out, which); });
    EXPECT_NE(message.find(cases[which].expected), std::string::npos) << cases[which].body << "\n" << message;
  }
}

TEST(Simulator, ChecksTheBoundsAndAlignmentOfEveryAccess) {
  expect_outcomes(
      {4, 64},
      {{"write(out + at, read(in + at));", "no error"},
       {"write(out + at + 1, 0);",
        "kernel fw_test, block 3, thread 63: its 4-byte store at byte 1024 of region 1 (1024 bytes) is out"},
       {"read(in + at - 1);", "load at byte -4 of region 0 (1024 bytes) is out of bounds"},
       {"load<4, 4>(in + 253);", "out of bounds"},
       {"load<4, 16>(in + 2);", "off alignment"},
       {"if (at == 0) store<8>(out + 1, Vec<int, 2>{});", "off alignment"},
       {"write((int*)in + at, 0);", "read-only"},
       {"scatter_store(out + 256, 0);", "out of bounds"},
       {"atomic_combine<Add>(out - 1, 0);", "out of bounds"},
       {"shared_store(slots + thread + 1, 0);", "byte 256 of shared array"},
       {"shared_store(others + thread - 1, 0);", "byte -4 of shared array"},
       {"shared_load(out);", "out of bounds"},
       {"shared_load((const int*)((const char*)slots + 2));", "off alignment"},
       {"shared_load(slots);", "reads what nothing wrote"},
       {"if (blockIdx.x != 0) shared_store(slots + thread, 0); shared_load(slots + thread);",
        "nothing wrote"}});
}

TEST(Simulator, ChecksTheWholeWordOfAnAtomicSwap) {
  const Kernel kernel = written_kernel({1, 32}, "u32* words, u64 which", "atomicCAS(words + which, 0u, 1u);");
  std::vector<std::byte> memory(12);
  const Region tensor = {memory.data() + 2, 8, true};
  for (const uint64_t which : {0, 1, 2}) {
    const std::vector<uint64_t> parameters = {reinterpret_cast<uint64_t>(memory.data()), which};
    const std::string message = error_of([&] { simulate(kernel, parameters, {&tensor, 1}); });
    EXPECT_NE(message.find(which == 1 ? "no error" : "out of bounds"), std::string::npos) << message;
  }
}

TEST(Simulator, FindsRacesInSharedMemory) {
  expect_outcomes(
      {2, 64},
      {{"shared_store(slots + thread, 0); block_barrier(); shared_load(slots + (thread ^ 32));", "no error"},
       {"shared_store(slots + thread, 0); if (thread >= 32) shared_load(slots + (thread ^ 32));",
        "races with the store by block"},
       {"shared_store(slots + thread, 0); shuffle_xor(0, 1); shared_load(slots + (thread ^ 1));", "races"},
       {"shared_store(slots, 0);", "races"},
       {"shared_store(slots + thread, 0); block_barrier(); shared_load(slots + (thread ^ 1));"
        "shared_store(slots + thread, 0);",
        "races"},
       // The writer is also the last reader.
       {"shared_store(slots + thread, 0); block_barrier(); shared_load(slots);"
        "if (shuffle(thread, 0) == 0 && thread == 5) { shared_load(slots); shared_store(slots, 1); }",
        "races with the load"}});
}

TEST(Simulator, FindsRacesInGlobalMemory) {
  expect_outcomes(
      {4, 64},
      {{"write(out + at, read(out + at) + 1);", "no error"},
       {"write(out + at, 0); block_barrier(); read(out + (at ^ 1));", "no error"},
       {"write(out + at, 0); block_barrier(); read(out + (at ^ 64));", "races"},
       {"write(out + thread, 0);", "races with the store"},
       {"read(out + (at ^ 1)); write(out + at, 0);", "races"},
       {"read(out); block_barrier(); if (at == 0) write(out, 0);", "races"},
       {"store<1>((u8*)out + at, Vec<u8, 1>{});", "no error"},
       {"if (at == 0) store<16>(out, Vec<int, 4>{}); if (at == 1) load<1, 1>((u8*)out + 15);", "races"},
       {"if (at == 0) store<16>(out, Vec<int, 4>{}); if (at == 1) load<1, 1>((u8*)out + 16);", "no error"},
       {"scatter_store(out, at); atomic_combine<Add>(out + 1, at);", "no error"},
       {"scatter_store(out, at); if (at == 63) read(out);", "races with the scatter"},
       {"if (at == 0) write(out, 0); atomic_combine<Add>(out, at);", "races"}});
}

TEST(Simulator, FindsRacesThroughRegionsThatOverlap) {
  std::vector<int> memory(33);
  auto* bytes = reinterpret_cast<std::byte*>(memory.data());
  const Kernel kernel =
      written_kernel({}, "const int* in, int* out", text(kShorthands, "write(out + at, read(in + at));"));
  const auto run = [&](int shift) {
    run_simulated(kernel, Region{bytes + shift, 128}, Region{bytes, 128, true});
  };
  EXPECT_EQ(error_of([&] { run(0); }), "no error");
  EXPECT_NE(error_of([&] { run(4); }).find("races"), std::string::npos);
}

TEST(Simulator, FindsBarriersThatNotAllReach) {
  expect_outcomes({1, 64},
                  {{"if (thread < 32) block_barrier();", "a block barrier that not all threads reach"},
                   {"if (thread < 32) block_barrier();\nelse block_barrier();", "while others are at"},
                   {"if (thread != 40) shuffle(0, 0);", "thread 32: waits at a shuffle"},
                   {"if (thread < 32) shuffle(0, 0);", "no error"}});
}

TEST(Simulator, ChecksClusters) {
  expect_outcomes(
      {4, 32, 2},
      {{"cluster_arrive(); cluster_wait(); cluster_store(slots + thread, !(blockIdx.x % 2), 0);"
        "cluster_barrier(); shared_load(slots);",
        "no error"},
       {"cluster_arrive(); cluster_store(slots + at % 64, 1, 0); cluster_wait(); cluster_barrier();",
        "may not have started"},
       {"cluster_barrier(); cluster_store(slots + at % 64, 1, 0);", "may have exited"},
       {"shared_store(slots + thread, 0); cluster_barrier(); cluster_load(slots, 1); cluster_barrier();",
        "no error"},
       {"shared_store(slots + thread, 0); cluster_barrier(); cluster_load(slots, 1);", "may have exited"},
       {"cluster_barrier(); cluster_store(slots, 2, 0);", "rank 2 of a cluster of 2"},
       {"cluster_barrier(); cluster_store(slots + thread, 0, 0); cluster_barrier();", "races"},
       {"cluster_barrier(); cluster_store(slots + thread, !(blockIdx.x % 2), 0);"
        "cluster_arrive(); cluster_wait(); shared_load(slots); cluster_barrier();",
        "races"},
       {"write(out + at, 0); cluster_barrier(); read(out + (at ^ 32));", "no error"},
       {"write(out + at, 0); cluster_barrier(); read(out + (at ^ 64));", "races"},
       {"if (blockIdx.x % 2) cluster_barrier();", "a cluster barrier that not all threads reach"},
       {"cluster_arrive(); cluster_barrier();", "twice without waiting"},
       {"cluster_wait();", "without arriving"}});
}

TEST(Simulator, RefusesALaunchThatDiffersFromTheText) {
  const auto refusal = [](Dimensions size, auto... values) {
    Kernel kernel = written_kernel({2, 64, 2}, "int", "");
    std::tie(kernel.blocks, kernel.threads, kernel.cluster) =
        std::tie(size.blocks, size.threads, size.cluster);
    return error_of([&] { run_simulated(kernel, values...); });
  };
  EXPECT_EQ(refusal({2, 64, 2}, 0), "no error");
  EXPECT_TRUE(refusal({2, 64, 2}).ends_with("takes 1 parameters, but got 0"));
  EXPECT_TRUE(refusal({2, 128, 2}, 0).ends_with("at most 64 threads, but got 128"));
  EXPECT_TRUE(refusal({2, 64, 1}, 0).ends_with("states clusters of 2, but got 1"));
  EXPECT_TRUE(refusal({3, 64, 2}, 0).ends_with("cannot run 3 blocks in clusters of 2"));
}

TEST(Simulator, RunsEveryBlockOnceAndOutOfOrder) {
  std::vector<int> order(101);
  run_simulated(written_kernel({100}, "int* order", "if (threadIdx.x == 0) order[++order[0]] = blockIdx.x;"),
                order);
  EXPECT_EQ(order[0], 100);
  order.erase(order.begin());
  EXPECT_FALSE(std::ranges::is_sorted(order));
  std::ranges::sort(order);
  for (int block = 0; block < 100; ++block) EXPECT_EQ(order[block], block);
}

TEST(Simulator, RunsOneKernelFromSeveralThreads) {
  const Kernel kernel = written_kernel({256, 64}, "int* out, int base", text(kShorthands, R"(
    SHARED int slots[64];
    shared_store(slots + thread, base + (at ^ 33));
    block_barrier();
    write(out + at, shared_load(slots + (thread ^ 33)));)"));
  std::vector<std::jthread> callers;
  for (const int base : {0, 100000, 200000, 300000}) {
    callers.emplace_back([&kernel, base] {
      std::vector<int> out(size_t{256} * 64);
      std::vector<int> expected(out.size());
      std::iota(expected.begin(), expected.end(), base);
      run_simulated(kernel, out, base);
      EXPECT_EQ(out, expected);
    });
  }
}

TEST(Simulator, PoisonIsNotANumber) {
  std::vector<float> memory(3);
  poison(std::as_writable_bytes(std::span(memory)));
  EXPECT_TRUE(std::ranges::all_of(memory, [](float value) { return std::isnan(value); }));
}

// Gives each test an empty disk cache, and restores the environment.
class HostCompiler : public testing::Test {
 public:
  HostCompiler() { ::setenv("FUSEWRIGHT_CACHE_DIR", cache_.path().c_str(), 1); }
  ~HostCompiler() override {
    ::setenv("FUSEWRIGHT_CACHE_DIR", old_cache_.c_str(), 1);
    ::setenv("CXX", old_compiler_.c_str(), 1);
  }

 private:
  std::string old_cache_ = environment("FUSEWRIGHT_CACHE_DIR");
  std::string old_compiler_ = environment("CXX");
  ScratchFolder cache_;
};

TEST_F(HostCompiler, BuildsATextOnce) {
  const Kernel kernel = written_kernel({}, "", "// built once");
  const int64_t hits = stats().disk_hits;
  const int64_t compiled = stats().compiled;
  prepare_simulation(kernel);
  prepare_simulation(kernel);
  EXPECT_EQ(stats().disk_hits, hits);
  simulator::shared_object_for(kernel);
  EXPECT_EQ(stats().disk_hits, hits + 1);
  EXPECT_EQ(stats().compiled, compiled + 1);
}

TEST_F(HostCompiler, ShowsWhyATextIsRejected) {
  const std::string message =
      error_of([] { prepare_simulation(written_kernel({}, "", "no_such_helper();")); });
  EXPECT_NE(message.find("no_such_helper"), std::string::npos) << message;
}

TEST_F(HostCompiler, AMissingOrBrokenOneIsAFaultOfTheEnvironment) {
  const Kernel kernel = written_kernel({}, "", "// waits for a compiler");
  const std::string working = environment("CXX");
  for (const char* compiler : {"no-such-compiler", "false"}) {
    ::setenv("CXX", compiler, 1);
    const std::string message = error_of([&] { prepare_simulation(kernel); }, ErrorKind::Environment);
    EXPECT_NE(message.find(text("'", compiler, "'")), std::string::npos) << message;
    EXPECT_NE(message.find("set CXX"), std::string::npos) << message;
  }
  ::setenv("CXX", working.c_str(), 1);
  EXPECT_NO_THROW(prepare_simulation(kernel));
}

}  // namespace
}  // namespace fusewright
