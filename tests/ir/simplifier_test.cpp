#include "ir/passes/simplifier.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "ir/builder.h"
#include "ir/verifier.h"

namespace fusewright {
namespace {

using Reducers = std::vector<Reducer>;

class Simplifier : public testing::Test {
 protected:
  Graph simplified() const {
    Graph graph = simplify(b.graph());
    verify(graph);
    return graph;
  }

  template <class Kind>
  int64_t count() const {
    return std::ranges::count_if(simplified().nodes, &Node::is<Kind>);
  }

  Reducers reducers() const {
    Reducers found;
    for (const Node& node : simplified().nodes) {
      if (node.is<Reduce>()) found.push_back(node.as<Reduce>().reducer);
    }
    return found;
  }

  NodeId less(NodeId centre) { return b.map(Op::Sub, {x, b.broadcast(centre, b.shape(x))}); }

  void output_exponentials_about(NodeId centre) {
    b.output(b.reduce(Reducer::Sum, b.map(Op::Exp, {less(centre)}), {1}));
  }

  void output_squares_about_sum_over(double divisor) {
    const NodeId sum = b.reduce(Reducer::Sum, x, {1});
    const NodeId deviation = less(b.map(Op::Div, {sum, b.constant_like(sum, divisor)}));
    b.output(b.reduce(Reducer::Sum, b.map(Op::Mul, {deviation, deviation}), {1}));
  }

  Builder b;
  NodeId x = b.input(DType::Float32, {8, 8});
};

TEST_F(Simplifier, DropsDeadNodesAndKeepsInputsAndEffects) {
  b.input(DType::Int8, {3});
  b.map(Op::Exp, {x});
  b.opaque({.name = "print"}, {x});
  b.store_into(x, b.map(Op::Neg, {x}));
  EXPECT_EQ(count<Input>(), 2);
  EXPECT_EQ(count<Map>(), 1);
  EXPECT_EQ(count<Opaque>(), 1);
  EXPECT_EQ(count<Store>(), 1);
}

TEST_F(Simplifier, PairsAMaximumWithItsExponentials) {
  const NodeId largest = b.reduce(Reducer::Max, x, {1});
  b.output(largest);
  output_exponentials_about(largest);
  EXPECT_EQ(reducers(), Reducers{Reducer::MaxSumExp});
}

TEST_F(Simplifier, DoesNotPairTheMaximumOfAnotherRow) {
  output_exponentials_about(b.permute(b.reduce(Reducer::Max, x, {1}), {1, 0}));
  EXPECT_EQ(reducers(), (Reducers{Reducer::Max, Reducer::Sum}));
}

TEST_F(Simplifier, DoesNotPairAMaximumThatWasRounded) {
  const NodeId largest = b.reduce(Reducer::Max, x, {1});
  output_exponentials_about(b.cast(b.cast(largest, DType::BFloat16), DType::Float32));
  EXPECT_EQ(reducers(), (Reducers{Reducer::Max, Reducer::Sum}));
}

TEST_F(Simplifier, PairsAMeanWithItsSquares) {
  output_squares_about_sum_over(8);
  EXPECT_EQ(reducers(), Reducers{Reducer::Moments});
}

TEST_F(Simplifier, DoesNotPairSquaresAboutAnotherCentre) {
  output_squares_about_sum_over(7);
  EXPECT_EQ(reducers(), (Reducers{Reducer::Sum, Reducer::Sum}));
}

TEST_F(Simplifier, APairWhoseSecondResultIsUnusedBecomesPlain) {
  b.output(b.reduce_pair({Reducer::ArgMin, {1}}, {x}).first);
  EXPECT_EQ(reducers(), Reducers{Reducer::Min});
}

TEST_F(Simplifier, AnOutputSharesMemoryWithAnArgumentButNotWithAnOutput) {
  const NodeId y = b.map(Op::Exp, {x});
  b.opaque({.name = "f"}, {y});
  b.output(b.store(y, {8, 1}));
  EXPECT_EQ(count<Store>(), 1);
  b.output(b.store(y, {8, 1}));
  EXPECT_EQ(count<Store>(), 2);
}

}  // namespace
}  // namespace fusewright
