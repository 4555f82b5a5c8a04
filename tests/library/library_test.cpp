#include <gtest/gtest.h>

#include "library/include/fusewright/eigen.h"

namespace fusewright {
namespace {

template <class Body>
Runner of_matrix(const Body& body) {
  Definition definition;
  definition.output(body(definition.input(ElementType::Float32, 2)));
  return Runner(definition);
}

const Eigen::Array<float, 2, 3> kMatrix{{1, 2, 3}, {4, 5, 6}};

std::vector<float> elements(const Array& array) {
  const auto map = to_eigen<float>(array);
  std::vector<float> values;
  for (int k = 0; k < map.size(); ++k) values.push_back(map(k / map.cols(), k % map.cols()));
  return values;
}

template <class Body>
std::vector<float> result_of(const Body& body) {
  return elements(of_matrix(body).run({from_eigen(kMatrix)})[0]);
}

TEST(Library, OperationsGiveTheirValues) {
  using Floats = std::vector<float>;
  EXPECT_EQ(result_of([](const auto& x) { return -(2 * x - 1) / 2 + 0.5; }), (Floats{0, -1, -2, -3, -4, -5}));
  EXPECT_EQ(result_of([](const auto& x) { return reduce("sum", x, {0}); }), (Floats{5, 7, 9}));
  EXPECT_EQ(result_of([](const auto& x) { return reshape(permute(x, {1, 0}), {-1}); }),
            (Floats{1, 4, 2, 5, 3, 6}));
  EXPECT_EQ(result_of([](const auto& x) { return concat({slice(x, 1, 2), slice(x, 1, 0, 1)}, 1); }),
            (Floats{3, 1, 6, 4}));
  EXPECT_EQ(result_of([](const auto& x) { return softmax(x * 0, 0); }), Floats(6, 0.5));
  EXPECT_EQ(result_of([](const auto& x) { return cast(elementwise("gt", {x, 4}), ElementType::Float32); }),
            (Floats{0, 0, 0, 0, 1, 1}));
}

TEST(Library, ConvolvesEachChannelWithItsOwnFilter) {
  const auto convolved = [](const auto& x) {
    return reshape(depthwise_conv(reshape(x, {1, 2, 3}), reshape(x, {2, 1, 3}), {}, {2}, {1}), {-1});
  };
  EXPECT_EQ(result_of(convolved), (std::vector<float>{8, 8, 50, 50}));
}

TEST(Library, MultipliesMatrices) {
  EXPECT_EQ(result_of([](const auto& x) { return matmul(x, permute(x, {1, 0})); }),
            (std::vector<float>{14, 32, 32, 77}));
  EXPECT_THROW(result_of([](const auto& x) { return matmul(x, x); }), std::invalid_argument);
}

TEST(Library, Sorts) {
  using Floats = std::vector<float>;
  EXPECT_EQ(result_of([](const auto& x) { return sort(x, 0, true).values; }), (Floats{4, 5, 6, 1, 2, 3}));
  EXPECT_EQ(result_of([](const auto& x) { return cast(topk(x, 2).indices, ElementType::Float32); }),
            (Floats{2, 1, 2, 1}));
  EXPECT_THROW(result_of([](const auto& x) { return topk(x, 4).values; }), std::invalid_argument);
}

TEST(Library, ScansPadsAndIndexing) {
  using Floats = std::vector<float>;
  const auto zeros = [](const auto& x) { return cast(x * 0, ElementType::Int64); };
  EXPECT_EQ(result_of([](const auto& x) { return scan("cumsum", x, 1); }), (Floats{1, 3, 6, 4, 9, 15}));
  EXPECT_EQ(result_of([](const auto& x) { return pad(x, {1, -2}, 9); }), (Floats{9, 1, 9, 4}));
  EXPECT_EQ(result_of([&](const auto& x) { return gather(x, zeros(x) + 2, 1); }), (Floats{3, 3, 3, 6, 6, 6}));
  EXPECT_EQ(result_of([&](const auto& x) { return take(x, reduce("argmax", x, {1}), 1); }),
            (Floats{3, 3, 6, 6}));
  EXPECT_EQ(result_of([&](const auto& x) { return scatter(x, zeros(x), 7, 1); }), (Floats{7, 2, 3, 7, 5, 6}));
  EXPECT_EQ(result_of([&](const auto& x) { return scatter_add(x, zeros(x), x, 0); }),
            (Floats{6, 9, 12, 4, 5, 6}));
  EXPECT_THROW(result_of([&](const auto& x) { return gather(x, zeros(x) + 3, 1); }), std::out_of_range);
  EXPECT_THROW(result_of([](const auto& x) { return scan("cumulate", x, 1); }), std::invalid_argument);
}

TEST(Library, Norms) {
  const std::vector<float> centred = result_of([](const auto& x) { return layer_norm(x, 1, {}, {}, 0); });
  EXPECT_FLOAT_EQ(centred[5], std::sqrt(1.5F));
  const std::vector<float> scaled = result_of([](const auto& x) { return rms_norm(x, 2, x, 0); });
  EXPECT_FLOAT_EQ(scaled[5], 36 / std::sqrt(91.0F / 6));
  EXPECT_THROW(result_of([](const auto& x) { return rms_norm(x, 3); }), std::invalid_argument);
}

TEST(Library, RandomNumbersFollowTheirSeed) {
  const auto drawn = [](int seed) { return result_of([&](const auto& x) { return rand_like(x, seed); }); };
  EXPECT_EQ(drawn(1), drawn(1));
  EXPECT_NE(drawn(1), drawn(2));
  for (const float value : drawn(1)) EXPECT_TRUE(value >= 0 && value < 1);
  const auto variance = [](const auto& x) {
    const Expression many = randn_like(pad(x, {0, 9997}), 7);
    return reduce("mean", many * many, {1});
  };
  for (const float value : result_of(variance)) EXPECT_NEAR(value, 1, 0.05);
}

TEST(Library, ComplexNumbers) {
  using Complex = std::complex<double>;
  Definition definition;
  const Expression z = definition.input(ElementType::Complex128, 1);
  definition.output(z * z + 1);
  const Eigen::Array<Complex, 2, 1> given{Complex(0, 1), Complex(2, 3)};
  const Array result = Runner(definition).run({from_eigen(given)})[0];
  EXPECT_EQ(to_eigen<Complex>(result)(0, 0), Complex(0, 0));
  EXPECT_EQ(to_eigen<Complex>(result)(1, 0), Complex(-4, 12));
}

TEST(Library, BlocksAreReadInPlaceAndViewsShareThem) {
  const auto block = kMatrix.rightCols(2);
  const Array view = of_matrix([](const auto& x) { return permute(x, {1, 0}); }).run({from_eigen(block)})[0];
  EXPECT_EQ(view.data, &kMatrix(0, 1));
  EXPECT_EQ(elements(view), (std::vector<float>{2, 5, 3, 6}));
}

TEST(Library, ResultsOwnTheCallersMemory) {
  std::weak_ptr<void> given;
  const auto allocate = [&](size_t bytes) {
    const auto memory = std::make_shared<std::vector<std::max_align_t>>(bytes);
    given = memory;
    return std::shared_ptr<void>(memory, memory->data());
  };
  auto outputs =
      of_matrix([](const auto& x) { return x + 1; }).run({from_eigen(kMatrix)}, {.allocate = allocate});
  EXPECT_FALSE(given.expired());
  outputs.clear();
  EXPECT_TRUE(given.expired());
}

TEST(Library, ARunnerKeepsTheDefinitionAsItWas) {
  Definition definition;
  const Expression x = definition.input(ElementType::Float32, 2);
  EXPECT_THROW(Runner{definition}, std::invalid_argument);
  definition.output(x * definition.number_input());
  const Runner runner(definition);
  definition.output(x + 1);
  const std::vector<Array> outputs = runner.run({from_eigen(kMatrix), number(2)});
  ASSERT_EQ(outputs.size(), 1);
  EXPECT_EQ(elements(outputs[0]).back(), 12);
  EXPECT_THROW(runner.run({from_eigen(kMatrix), from_eigen(kMatrix)}), std::invalid_argument);
}

TEST(Library, MistakesThrowStandardExceptions) {
  EXPECT_THROW(of_matrix([](const auto& x) { return softmax(x, 2); }), std::out_of_range);
  EXPECT_THROW(of_matrix([](const auto& x) { return elementwise("expo", {x}); }), std::invalid_argument);
  EXPECT_THROW(of_matrix([](const auto& x) { return x + Definition().number_input(); }),
               std::invalid_argument);
  EXPECT_THROW(elementwise("add", {1, 2}), std::invalid_argument);
  const Runner runner = of_matrix([](const auto& x) { return x + 1; });
  const Array good = from_eigen(kMatrix);
  const std::vector<Array> bad = {{.sizes = {2, 3}},
                                  {.data = good.data, .sizes = {6}},
                                  {.data = good.data, .sizes = {2, -3}},
                                  {.data = good.data, .sizes = {2, 3}, .strides = {1}},
                                  {.data = good.data, .type = ElementType::Int32, .sizes = {2, 3}},
                                  {.data = good.data, .sizes = {2, 3}, .device = 0}};
  for (const Array& array : bad) EXPECT_THROW(runner.run({array}), std::invalid_argument);
  EXPECT_THROW(runner.run({}), std::invalid_argument);
  EXPECT_THROW(runner.explain({good}, "sm_1"), std::invalid_argument);
  EXPECT_THROW(to_eigen<double>(good), std::invalid_argument);
}

}  // namespace
}  // namespace fusewright
