#include <algorithm>

#include "ir/passes/error_bounds.h"
#include "tests/definition/fixture.h"

namespace fusewright {
namespace {

std::string map_names(const Graph& graph) {
  std::vector<std::string_view> names;
  for (const Node& node : graph.nodes) {
    if (node.is<Map>()) names.push_back(info(node.as<Map>().op).name);
  }
  return join(names, " ");
}

template <class Define>
std::string maps_of(Define define) {
  Fusion fusion;
  fusion.output(define(fusion, fusion.tensor_input(DType::BFloat16, {-1, -1})));
  const std::vector<InputFacts> facts = {row_major({4, 8}, DType::BFloat16)};
  return map_names(fusewright::bind(fusion, facts));
}

TEST_F(Definition, PublicOperationsTakePlainNumbers) {
  const Value x = tensor({2, 2}, {1, 2, 3, 4}, DType::Int32);
  const Value halves = ops::apply(fusion, "mul", {x, 0.5});
  EXPECT_EQ(halves.dtype, DType::Float64);
  EXPECT_EQ(value_of(ops::reduce(fusion, "sum", halves, Axes{-1})), (Numbers{1.5, 3.5}));
  EXPECT_EQ(value_of(ops::reduce(fusion, "argmax", x)), Numbers{3});
  EXPECT_EQ(value_of(ops::var(fusion, halves, {0})), (Numbers{0.5, 0.5}));
  EXPECT_EQ(error_of([&] { ops::apply(fusion, "plus", {x, x}); }),
            "plus: no elementwise operation has this name");
}

TEST_F(Definition, PrimitivesNeverPromote) {
  const Value whole = tensor({1}, {1}, DType::Int32);
  const Value narrow = tensor({1}, {256}, DType::BFloat16);
  EXPECT_EQ(error_of([&] { fusion.map(Op::Add, {whole, narrow}); }),
            "add: every operand must have dtype int32, but has bfloat16");
  EXPECT_EQ(error_of([&] { fusion.map(Op::Add, {whole, 0.5}); }),
            "add: every operand must have dtype int32, but has float64");
  EXPECT_EQ(error_of([&] { fusion.map(Op::Exp, {whole}); }),
            "exp: the operands must be floats, but have dtype int32");
  // The literal stays a float32: as a bfloat16 it would be 1, and the sum a tie that rounds to 256.
  EXPECT_EQ(value_of(fusion.map(Op::Add, {narrow, 1.001})), Numbers{258});
}

TEST_F(Definition, VarianceSurvivesALargeMean) {
  const Value x = tensor({4}, {1e6, 1e6 + 1, 1e6 + 1, 1e6 + 2});
  EXPECT_EQ(value_of(ops::var(fusion, x, {0}, 0)), Numbers{0.5});
}

TEST(Composites, SpendFewInstructions) {
  EXPECT_EQ(maps_of([](Fusion& f, const Value& x) { return composites::softmax(f, x, 1); }),
            "sub exp reciprocal mul");
  EXPECT_EQ(maps_of([](Fusion& f, const Value& x) { return composites::gelu(f, x, true); }),
            "mul fma mul sigmoid mul");
  EXPECT_EQ(maps_of([](Fusion& f, const Value& x) {
              return std::get<0>(composites::layer_norm(f, x, {1}, x, x, 1e-5));
            }),
            "div sub mul div add rsqrt mul fma");
  const auto power = [](double exponent) {
    return maps_of([=](Fusion& f, const Value& x) { return ops::apply(f, "pow", {x, exponent}); });
  };
  EXPECT_EQ(power(3), "mul mul");
  EXPECT_EQ(power(-0.5), "rsqrt");
  EXPECT_EQ(power(-2), "mul reciprocal");
  EXPECT_EQ(power(1.5), "eq add where sqrt mul");
  EXPECT_EQ(power(1.25), "pow");
}

TEST_F(Definition, RoundingCountsOnlyWhatIsComputedOn) {
  const Value x = fusion.tensor_input(DType::BFloat16, {-1, -1});
  const Value probabilities = composites::softmax(fusion, x, 1);
  fusion.output(probabilities);
  fusion.output(ops::apply(fusion, "exp", {probabilities}));
  fusion.output(ops::apply(fusion, "exp", {x}));
  EXPECT_EQ(result_rounding(graph({row_major({4, 8}, DType::BFloat16)})),
            (std::vector<Rounding>{{DType::Float32, 8}, {DType::BFloat16, 8}, {DType::Float32, 1}}));
}

}  // namespace
}  // namespace fusewright
