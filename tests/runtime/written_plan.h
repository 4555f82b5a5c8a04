// A plan that a test writes out itself, so that backends are tested apart from the scheduler.
#pragma once

#include <gtest/gtest.h>

#include "ir/builder.h"
#include "ir/support/error.h"
#include "runtime/compile.h"
#include "tests/device/written_kernel.h"

namespace fusewright {

inline constexpr int64_t kWrittenWorkspaceBytes = 256;

// One launch. `in` points at element 4 of input 0, which has 36 ints; `number` is input 1; `out` has 32.
inline CompiledPlan written_plan(std::string_view body, Dimensions size = {}) {
  Builder builder;
  const NodeId ints = builder.input(DType::Int32, {36});
  builder.input(DType::Int32, {}, {.by_value = true});
  builder.output(builder.store(builder.slice(ints, 0, 4, 32), {1}));
  Kernel kernel = written_kernel(
      size, "const int* in, int number, int* out, int* scratch, u64 bits, bool asserts",
      text("const auto read = [](const int* p) { return get(load<1, 4>(p), 0); };\n"
           "const auto write = [](int* p, int value) { store<4>(p, Vec<int, 1>{{u32(value)}}); };\n",
           body));
  using Kind = Argument::Kind;
  kernel.arguments = {{Kind::Pointer, {0, 16}},         {Kind::Value, {1}},     {Kind::Pointer, {2}},
                      {Kind::Pointer, {kWorkspace, 0}}, {Kind::Bits, {}, 1000}, {Kind::Asserts, {}, 1}};
  const Segment segment{.schedules = {{.workspace_bytes = kWrittenWorkspaceBytes}}};
  Plan plan{.graph = std::move(builder).finish(),
            .buffers = {{DType::Int32, {36}, {1}}, {DType::Int32}, {DType::Int32, {32}, {1}}},
            .steps = {{.allocate = {2}, .action = segment, .release = {0}}},
            .outputs = {{.buffer = 2, .whole = true}}};
  return {std::move(plan), {{.kernels = {std::move(kernel)}}}};
}

template <class Action>
void expect_error(Action action, ErrorKind kind, std::string_view part) {
  try {
    action();
    ADD_FAILURE() << "no error; expected one with: " << part;
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), kind) << error.what();
    EXPECT_NE(std::string_view(error.what()).find(part), std::string_view::npos) << error.what();
  }
}

}  // namespace fusewright
