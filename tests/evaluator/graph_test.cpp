#include "tests/evaluator/fixture.h"

namespace fusewright {
namespace {

using enum DType;

TEST_F(Evaluator, ReadsAnyStridesAndAlignment) {
  const NodeId x = b.input(Float32, {2, 3}, {.strides = {-1, 5}, .alignment = 4});
  inputs.push_back(host.allocate_input(b[x]));
  host.fill(inputs[0], {0, 1, 2, 3, 4, 5});
  for (const NodeId value : {x, b.map(Op::Abs, {x})}) {
    expect(b.reshape(b.permute(value, {1, 0}), {2, 3}), {0, 3, 1, 4, 2, 5});
    expect(b.slice(value, 1, 2, 2, -2), {2, 0, 5, 3});
    expect(b.concat({value, b.slice(value, 1, 0, 1)}, 1), {0, 1, 2, 0, 3, 4, 5, 3});
  }
}

TEST_F(Evaluator, BroadcastsAByValueInput) {
  int64_t number = 10;
  const NodeId scalar = b.input(Int64, {}, {.by_value = true});
  inputs.push_back({.data = &number});
  expect(b.map(Op::Add, {b.broadcast(scalar, {3}), b.iota(3)}), {10, 11, 12});
}

TEST_F(Evaluator, ReducesAnyAxes) {
  const NodeId x = b.reshape(b.iota(12), {2, 3, 2});
  expect(b.reduce(Reducer::Sum, x, {0, 2}), {14, 22, 30});
  expect(b.reduce(Reducer::Prod, x, {1}), {0, 15, 480, 693});
  expect(b.reduce(Reducer::Sum, input(Float32, {0x1p30, 1, -0x1p30}), {0}), {1});
  expect(b.reduce(Reducer::Sum, input(Float32, {-0.0, -0.0}), {0}), {0});
  expect(b.reduce(Reducer::Sum, input(Int8, {100, 100}), {0}), {-56});
  expect(b.reduce(Reducer::Sum, input(Float32, {2, 0}, {}), {1}), {0, 0});
}

TEST_F(Evaluator, PairedReductionsGiveBothResults) {
  const NodeId x = input(Float64, {4, 3}, {1, 4, 4, 1, kNaN, kNaN, -kInf, 2, 2, -kInf, -kInf, -kInf});
  const auto [largest, position] = b.reduce_pair({Reducer::ArgMax, {1}}, {x});
  expect(largest, {4, kNaN, 2, -kInf});
  expect(position, {1, 1, 1, 0});
  expect(b.reduce_pair({Reducer::ArgMin, {0, 1}}, {x}).second, {4});
  expect(b.reduce_pair({Reducer::MaxSumExp, {1}}, {x}).second, {std::exp(-3.0) + 2, kNaN, 2, kNaN});
  expect(b.reduce_pair({Reducer::Moments, {0}}, {input(Float64, {1e9 + 1, 1e9 + 2, 1e9 + 3})}).second, {2});
}

TEST_F(Evaluator, ScansEitherAxis) {
  const NodeId x = input(Float32, {2, 3}, {1, 3, 2, 4, kNaN, 6});
  expect(b.scan(Op::Add, x, 0), {1, 3, 2, 5, kNaN, 8});
  expect(b.scan(Op::Max, x, 1), {1, 3, 3, 4, kNaN, kNaN});
  expect(b.scan(Op::LogAddExp, input(Float64, {-kInf, -kInf, 0, 0}), 0), {-kInf, -kInf, 0, std::log(2.0)});
}

TEST_F(Evaluator, GathersAndScattersRows) {
  const NodeId table = input(Float32, {3, 2}, {1, 2, 3, 4, 5, 6});
  const NodeId rows = b.broadcast(input(Int64, {3, 1}, {2, 0, 2}), {3, 2});
  const Indices where = {Index::variable(2, 3), Index::variable(1, 2)};
  expect(b.gather(table, {rows}, {where, {3}}), {5, 6, 1, 2, 5, 6});
  expect(b.scatter(table, table, {rows}, {where, {3}, Op::Add}), {4, 6, 3, 4, 11, 14});
  expect(b.scatter(table, table, {rows}, {where, {3}, Op::Copy}), {3, 4, 3, 4, 5, 6});
}

TEST_F(Evaluator, IndexOutOfRangeChangesNoInput) {
  const NodeId x = input(Float32, {1, 2});
  b.store_into(x, b.map(Op::Neg, {x}));
  b.output(b.gather(x, {input(Int64, {0})}, {{Index::variable(1, 2)}, {2}}));
  for (const double index : {2, -1}) {
    host.fill(inputs[1], {index});
    try {
      run();
      ADD_FAILURE() << "accepted index " << index;
    } catch (const Error& error) {
      EXPECT_EQ(error.kind(), ErrorKind::Index);
    }
    EXPECT_EQ(host.read(inputs[0]), (Values{1, 2}));
  }
}

TEST_F(Evaluator, WritesInPlaceWhenTheCallEnds) {
  const NodeId x = input(Float32, {1, 2});
  const NodeId y = input(Float32, {3, 4});
  const NodeId z = input(Float32, {5, 6});
  b.store_into(x, y);
  b.store_into(y, x);
  b.output(
      b.add({Scatter{{Index::variable(1, 2)}, {2}, Op::Add}, Float32, {2}, {z, x, input(Int64, {1, 1})}}));
  b.output(b.map(Op::Add, {x, z}));
  const std::vector<Handle> outputs = run();
  EXPECT_EQ(host.read(inputs[0]), (Values{3, 4}));
  EXPECT_EQ(host.read(inputs[1]), (Values{1, 2}));
  EXPECT_EQ(host.read(inputs[2]), (Values{5, 9}));
  EXPECT_EQ(outputs[0].id, inputs[2].id);
  EXPECT_EQ(host.read(outputs[1]), (Values{6, 8}));
}

TEST_F(Evaluator, OutputsAliasAndHaveTheirStrides) {
  const NodeId x = input(Float32, {2, 3}, {0, 1, 2, 3, 4, 5});
  b.output(b.slice(x, 0, 1, 1));
  b.output(b.map(Op::Abs, {x}), {1, 2});
  const std::vector<Handle> outputs = run();
  EXPECT_EQ(outputs[0].data, static_cast<float*>(inputs[0].data) + 3);
  EXPECT_EQ(host[outputs[1]].strides, (Shape{1, 2}));
  EXPECT_EQ(host.read(outputs[1]), host.read(inputs[0]));
}

TEST_F(Evaluator, CallsRunInOrderAndTheirMemoryIsReleased) {
  std::vector<int> order;
  host.on_call = [&](const Opaque& callee, std::span<const Handle> arguments) {
    order.push_back(callee.callee);
    EXPECT_LE(host.live_handles(), 3);  // the input, the argument, and what that is a view of
    const Values values = host.read(arguments[0]);
    return std::vector{host.tensor(Int8, {}, {0}), host.tensor(Float32, {2}, {values[0], values[0] + 1})};
  };
  NodeId value = input(Float32, {0, 1});
  for (int step = 0; step < 3; ++step) {
    value = b.opaque_result(b.opaque({.callee = step}, {b.slice(value, 0, 1, 1)}), 1, Float32, {2}, {1});
  }
  b.opaque({.callee = 3}, {b.map(Op::Neg, {value})});
  expect(value, {3, 4});
  EXPECT_EQ(order, (std::vector{0, 1, 2, 3}));
  EXPECT_EQ(host.live_handles(), 2);
}

TEST_F(Evaluator, LongChainNeedsNoStack) {
  const NodeId one = input(Int32, {1});
  NodeId sum = one;
  for (int step = 0; step < 100'000; ++step) sum = b.map(Op::Add, {sum, one});
  expect(sum, {100'001});
}

}  // namespace
}  // namespace fusewright
