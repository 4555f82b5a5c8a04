#include "ir/index.h"

#include <gtest/gtest.h>

#include <random>

namespace fusewright {
namespace {

TEST(Index, DigitsOfOneBaseRecombine) {
  const Index x = Index::variable(0, 420);
  const Shape sizes = {3, 4, 5, 7};
  EXPECT_EQ(linear_offset(unflatten(x, sizes), row_major_strides(sizes)), x);
}

TEST(Index, VectorLaneLeavesTheDigitsAboveIt) {
  const Index vector = Index::variable(0, 4096);
  const Index lane = Index::variable(1, 8);
  const Index x = vector * 8 + lane;
  EXPECT_EQ(x / 64, vector / 8);
  EXPECT_EQ(x % 64, vector % 8 * 8 + lane);
}

TEST(Index, ReshapeKeepsAxesThatItDoesNotTouch) {
  const Shape from = {6, 35};
  const Shape to = {6, 5, 7};
  const Indices axes = axis_variables(to);
  const Indices source = unflatten(linear_offset(axes, row_major_strides(to)), from);
  EXPECT_EQ(source, (Indices{axes[0], axes[1] * 7 + axes[2]}));
}

TEST(Index, RandomExpressionsKeepTheirValuesAndBounds) {
  std::mt19937 random(1);  // NOLINT(cert-msc*): the test must repeat
  const auto below = [&](int64_t limit) { return static_cast<int64_t>(random() % limit); };
  for (int trial = 0; trial < 20000; ++trial) {
    const Shape sizes = {1 + below(24), 1 + below(24), 1 + below(8)};
    const Shape point = {below(sizes[0]), below(sizes[1]), below(sizes[2])};
    Indices indices = axis_variables(sizes);
    Shape values = point;
    for (int step = 0; step < 8; ++step) {
      const int64_t a = below(length(indices));
      const int64_t b = below(length(indices));
      const int64_t number = Shape{1, 2, 3, 4, 6, 8, 12, 24}[below(8)];
      const int64_t remainder = (values[a] % number + number) % number;
      const int64_t sign = below(4) == 0 ? -1 : 1;
      const int64_t shift = below(3) == 0 ? below(9) - 4 : 0;
      const int64_t kind = below(3);
      indices.push_back(Indices{indices[a] / number, indices[a] % number,
                                indices[a] * (number * sign) + indices[b] + shift}[kind]);
      values.push_back(Shape{(values[a] - remainder) / number, remainder,
                             values[a] * number * sign + values[b] + shift}[kind]);
      const Index& index = indices.back();
      ASSERT_EQ(index.evaluate(point), values.back()) << index.str();
      ASSERT_EQ(index.substitute(axis_variables(sizes)).evaluate(point), values.back()) << index.str();
      ASSERT_TRUE(index.min() <= values.back() && values.back() <= index.max()) << index.str();
    }
  }
}

}  // namespace
}  // namespace fusewright
