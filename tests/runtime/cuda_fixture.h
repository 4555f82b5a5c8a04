// Runs programs on the mock driver.
#pragma once

#include <gtest/gtest.h>

#include <array>
#include <cstdlib>

#include "ir/definition/composites.h"
#include "ir/definition/fusion.h"
#include "runtime/executor.h"
#include "runtime/support/arena.h"
#include "tests/runtime/mock_driver.h"
#include "tests/runtime/scratch.h"
#include "tests/runtime/written_plan.h"

namespace fusewright {

using mock_driver::state;

inline void* address(uint64_t value) { return reinterpret_cast<void*>(value); }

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

  static std::shared_ptr<Fusion> softmax() {
    auto fusion = std::make_shared<Fusion>();
    fusion->output(composites::softmax(*fusion, fusion->tensor_input(DType::Float32, {-1, -1}), 1));
    return fusion;
  }

  static void call(Executor& executor, int64_t rows, int64_t columns, int device = 0,
                   void* stream = nullptr) {
    const std::array sizes = {rows, columns};
    const std::array<int64_t, 2> strides = {columns, 1};
    AddressHost own;
    executor.execute(std::array{Operand{{100, address(0x100000)}, DType::Float32, sizes, strides}},
                     {ExecutionTarget::Kind::Cuda, device}, own, stream);
  }

  AddressHost host;
};

}  // namespace fusewright
