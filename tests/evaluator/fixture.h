#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "ir/builder.h"
#include "ir/support/error.h"
#include "ir/verifier.h"
#include "runtime/evaluator/evaluator.h"
#include "tests/support/test_host.h"

namespace fusewright {

using Values = std::vector<double>;

inline constexpr double kInf = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

// Builds a graph together with its inputs.
class Evaluator : public testing::Test {
 protected:
  NodeId input(DType type, const Shape& sizes, const Values& values) {
    inputs.push_back(host.tensor(type, sizes, values));
    return b.input(type, sizes);
  }
  NodeId input(DType type, const Values& values) { return input(type, {length(values)}, values); }

  std::vector<Handle> run() {
    verify(b.graph());
    return evaluate(b.graph(), inputs, host, precision);
  }

  Values value_of(NodeId id) {
    b.output(id);
    return host.read(run().back());
  }

  // Compares as text, which tells the zeros apart and lets NaN match.
  void expect(NodeId id, const Values& expected) {
    Values values = value_of(id);
    std::ranges::replace_if(values, [](double value) { return std::isnan(value); }, kNaN);
    EXPECT_EQ(join(values), join(expected));
  }

  Builder b;
  TestHost host;
  std::vector<Handle> inputs;
  Precision precision = Precision::Declared;
};

}  // namespace fusewright
