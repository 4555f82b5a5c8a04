#include <algorithm>
#include <cmath>
#include <limits>

#include "ir/definition/constant_folding.h"
#include "tests/definition/fixture.h"

namespace fusewright {
namespace {

InputFacts number(int64_t value) { return {.dtype = DType::Int64, .value = Scalar::integer(value)}; }

std::vector<Constant> constants(const Graph& graph) {
  std::vector<Constant> found;
  for (const Node& node : graph.nodes) {
    if (node.is<Constant>() && node.rank() == 0) found.push_back(node.as<Constant>());
  }
  return found;
}

TEST_F(Definition, InputsAreCheckedByPosition) {
  fusion.output(fusion.tensor_input(DType::Float32, {-1, 3}));
  EXPECT_EQ(error_of([&] { graph({}); }), "the fusion takes 1 input, but got 0");
  EXPECT_EQ(error_of([&] { graph({row_major({2, 3}, DType::Int8)}); }),
            "input 0 must have dtype float32, but has int8");
  EXPECT_EQ(error_of([&] { graph({row_major({3})}); }),
            "input 0 must have rank 2, but has rank 1 (shape [3])");
  EXPECT_EQ(error_of([&] { graph({row_major({2, 4})}); }),
            "input 0 must have shape [-1, 3] (-1 is any size), but has [2, 4]");
  EXPECT_EQ(graph({row_major({7, 3})})[0].shape, (Shape{7, 3}));
}

TEST_F(Definition, OnlyNumbersThatShapesUseSetShapes) {
  const Value length = fusion.number_input(DType::Int64);
  const Value fill = fusion.number_input(DType::Int64);
  fusion.output(fusion.full({fusion.map(Op::Mul, {length, 2})}, fill, DType::Int64));
  EXPECT_TRUE(fusion.inputs()[0].sets_shape);
  EXPECT_FALSE(fusion.inputs()[1].sets_shape);
  const Graph bound = graph({number(3), {}});
  EXPECT_EQ(bound[bound.outputs[0].node].shape, Shape{6});
  EXPECT_TRUE(bound[bound.inputs[1]].as<Input>().by_value);
  EXPECT_EQ(error_of([&] { graph({{}, {}}); }), "input 0 sets a shape, so it must come with its value");
}

TEST_F(Definition, TheDivisorOfAMeanIsMarkedAsASize) {
  const Value x = fusion.tensor_input(DType::Float32, {-1, -1});
  fusion.output(fusion.map(Op::Add, {composites::mean(fusion, x, {0, 1}, false), 0.5}));
  EXPECT_EQ(constants(graph({row_major({3, 5})})),
            (std::vector<Constant>{{Scalar::real(15), true}, {Scalar::real(0.5), false}}));
}

TEST_F(Definition, AFailedCallLeavesNoTrace) {
  const Value x = fusion.tensor_input(DType::Float32, {-1, -1});
  const Value start = fusion.number_input(DType::Int64);
  const int count = fusion.primitive_count();
  EXPECT_EQ(error_of([&] { ops::slice(fusion, x, {start, 0.5}, {4, 4}); }),
            "slice: the start must be an integer, but has dtype float64");
  EXPECT_EQ(fusion.primitive_count(), count);
  EXPECT_FALSE(fusion.inputs()[1].sets_shape);
}

TEST_F(Definition, PrintsItsPrimitives) {
  const Value x = fusion.tensor_input(DType::Float32, {-1, 8});
  const Value tail = fusion.slice(x, 0, Value(1), std::nullopt);
  fusion.output(fusion.reduce(Reducer::Sum, fusion.map(Op::Mul, {tail, 0.5}), {-1}, true));
  EXPECT_EQ(fusion.str(),
            "input 0: tensor float32[-1, 8]\n"
            "%0 = input(position=0): float32 rank 2  # define_tensor\n"
            "%1 = slice(%0, 1:int64, none, 1:int64, axes=[0]): float32 rank 2  # slice\n"
            "%2 = map(%1, 0.5:float32, op=mul): float32 rank 2  # mul\n"
            "%3 = reduce(%2, reducer=sum, axes=[1], keep_axes): float32 rank 2  # sum\n"
            "%4 = output(%3)  # add_output\n");
}

TEST_F(Definition, FusionsCompareByWhatTheyRecord) {
  const auto define = [](int64_t size, double addend, int axis, bool keep_axes) {
    Fusion result;
    const Value x = result.tensor_input(DType::Float32, {-1, size});
    result.output(result.reduce(Reducer::Max, result.map(Op::Add, {x, addend}), {axis}, keep_axes));
    return result;
  };
  const Fusion model = define(8, 0.0, 1, true);
  Fusion same = define(8, 0.0, -1, true);
  EXPECT_NE(error_of([&] { same.iota(0.5); }), "no error");
  EXPECT_TRUE(same == model);
  EXPECT_EQ(same.hash(), model.hash());
  EXPECT_TRUE(define(8, NAN, 1, true) == define(8, NAN, 1, true));
  for (const auto& other : {define(4, 0.0, 1, true), define(8, -0.0, 1, true), define(8, 0.0, 0, true),
                            define(8, 0.0, 1, false)}) {
    EXPECT_FALSE(other == model) << other.str();
  }
}

TEST_F(Definition, ASavedFusionLoadsWholeOrNotAtAll) {
  const Value x = fusion.tensor_input(DType::Float32, {-1, 8});
  const Value width = fusion.number_input(DType::Int64);
  const Value updated = fusion.map(Op::Add, {x, -0.0});
  fusion.store_into(x, updated);
  fusion.output(fusion.full({width}, INT64_MAX, DType::Int64));
  const std::string bytes = fusion.save();
  const Fusion loaded = Fusion::load(bytes);
  EXPECT_TRUE(loaded == fusion);
  EXPECT_EQ(loaded.save(), bytes);
  EXPECT_TRUE(loaded.inputs()[0].written && loaded.inputs()[1].sets_shape);
  EXPECT_TRUE(loaded.returning_writes() == fusion.returning_writes());
  const std::string refusal = "these bytes are not a fusion that this build of Fusewright saved";
  for (size_t k = 0; k < bytes.size(); ++k) {
    std::string damaged = bytes;
    damaged[k] ^= 1;
    EXPECT_EQ(error_of([&] { Fusion::load(damaged); }), refusal);
    EXPECT_EQ(error_of([&] { Fusion::load(bytes.substr(0, k)); }), refusal);
  }
}

TEST_F(Definition, ValuesOfAnotherFusionAreRefused) {
  Fusion other;
  const Value foreign = other.tensor_input(DType::Float32, {-1});
  EXPECT_EQ(error_of([&] { fusion.flip(foreign, {0}); }),
            "flip: arg must belong to this fusion, but is a tensor of another fusion");
}

TEST_F(Definition, ErrorsInBindingNameTheOperationOrItsLabel) {
  const Value x = fusion.tensor_input(DType::Float32, {-1});
  const Value y = fusion.tensor_input(DType::Float32, {-1});
  ops::apply(fusion, "lerp", {x, y, 0.5});
  fusion.set_label("node view_7");
  fusion.reshape(x, {2, 2});
  EXPECT_EQ(
      error_of([&] { graph({row_major({4}), row_major({3})}); }),
      "lerp: shapes [3] and [4] do not broadcast: at axis -1 the sizes must be equal or 1, but are 3 and 4");
  EXPECT_EQ(error_of([&] { graph({row_major({3}), row_major({3})}); }),
            "node view_7: the new shape must have the 3 elements of shape [3], but is [2, 2]");
}

TEST_F(Definition, ShapesRefuseWhatOnlyKernelsCompute) {
  const Value size = fusion.cast(fusion.map(Op::Exp, {fusion.number_input(DType::Float64)}), DType::Int64);
  EXPECT_NE(error_of([&] { fusion.iota(size); }).find("only a kernel computes"), std::string::npos);
}

TEST_F(Definition, LongChainsBindWithoutRecursion) {
  constexpr int kLength = 100'000;
  Value size = fusion.number_input(DType::Int64);
  for (int k = 0; k < kLength; ++k) size = fusion.map(Op::Add, {size, 1});
  Value x = fusion.iota(size);
  for (int k = 0; k < kLength; ++k) x = fusion.map(Op::Neg, {x});
  fusion.output(x);
  const Graph bound = graph({number(5)});
  EXPECT_EQ(bound[bound.outputs[0].node].shape, Shape{kLength + 5});
}

TEST_F(Definition, OpaqueCallsGetTheirNumbersAndShapes) {
  const Value x = fusion.tensor_input(DType::Float32, {-1});
  const Value generator = fusion.object_input();
  const Value size = fusion.size(x, 0);
  const Value half = fusion.map(Op::Div, {fusion.cast(size, DType::Float64), 2});
  const Value call = fusion.opaque(7, "outer", {fusion.map(Op::Neg, {x}), generator}, {size, half});
  fusion.output(fusion.opaque_result(call, 0, DType::Float16, {size, 2}, {1, size}));
  const Graph bound = graph({row_major({5}), {}});
  const Node& result = bound[bound.outputs[0].node];
  EXPECT_EQ(result.shape, (Shape{5, 2}));
  EXPECT_EQ(bound.outputs[0].strides, (Shape{1, 5}));
  EXPECT_EQ(bound[result.operands[0]].as<Opaque>(),
            (Opaque{7, "outer", {Scalar::integer(5), Scalar::real(2.5)}}));
}

TEST_F(Definition, StoresRefuseStridesThatOverlap) {
  fusion.store(fusion.tensor_input(DType::Float32, {-1, -1}), Values{1, 1});
  EXPECT_EQ(error_of([&] { graph({row_major({2, 2})}); }),
            "store: strides must give each element of shape [2, 2] a place of its own, but are [1, 1]");
}

// The evaluator is the judge of what each operation means.
void expect_folds_as_evaluated(Op op, DType type, const Numbers& samples) {
  const int64_t count = length(samples);
  Fusion fusion;
  TestHost host;
  Values operands = {fusion.tensor_input(type, {count, 1}), fusion.tensor_input(type, {count})};
  if (info(op).arity == 1) operands = {fusion.expand(operands[0], {count, count})};
  fusion.output(fusion.map(op, operands));
  const std::vector<InputFacts> facts = {row_major({count, 1}, type), row_major({count}, type)};
  const std::vector<Handle> inputs = {host.tensor(type, {count, 1}, samples),
                                      host.tensor(type, {count}, samples)};
  const Numbers expected = host.read(evaluate(fusewright::bind(fusion, facts), inputs, host)[0]);
  for (int64_t k = 0; k < count * count; ++k) {
    std::vector<Scalar> numbers = {Scalar::real(samples[k / count]).converted(type),
                                   Scalar::real(samples[k % count]).converted(type)};
    numbers.resize(info(op).arity);
    const double folded = fold(op, type, numbers).as_real();
    if (std::isnan(folded) && std::isnan(expected[k])) continue;
    EXPECT_EQ(text(folded), text(expected[k])) << info(op).name << " on " << name_of(type) << ' '
                                               << numbers.front().str() << ' ' << numbers.back().str();
  }
}

TEST(Folding, AgreesWithTheEvaluator) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  for (int row = 0; row < static_cast<int>(Op::Fma); ++row) {
    const auto op = static_cast<Op>(row);
    if (!can_fold(op)) continue;
    if (accepts(op, DType::Bool)) expect_folds_as_evaluated(op, DType::Bool, {0, 1});
    if (accepts(op, DType::Int64)) {
      expect_folds_as_evaluated(op, DType::Int64, {-0x1p63, -7, -2, -1, 0, 1, 2, 7, 63, 64, 0x1p62});
      expect_folds_as_evaluated(op, DType::Int8, {-128, -7, -1, 0, 1, 3, 8, 127});
    }
    if (accepts(op, DType::Float64)) {
      expect_folds_as_evaluated(op, DType::Float64,
                                {-kInfinity, -7.5, -2, -0.0, 0, 0.1, 1, 2.5, kInfinity, std::nan("")});
    }
  }
}

}  // namespace
}  // namespace fusewright
