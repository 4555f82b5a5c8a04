#include "ir/verifier.h"

#include <gtest/gtest.h>

#include "ir/builder.h"
#include "ir/support/error.h"

namespace fusewright {
namespace {

// Each case adds one wrong node to a graph that is valid.
class Verifier : public testing::Test {
 protected:
  void expect_refusal(const Node& node, const std::string& rule) const {
    Graph graph = b.graph();
    graph.nodes.push_back(node);
    try {
      verify(graph);
      ADD_FAILURE() << "accepted, although " << rule;
    } catch (const Error& error) {
      const std::string message = error.what();
      EXPECT_TRUE(message.find(text("node %", graph.size() - 1, ':')) != std::string::npos &&
                  message.find(rule) != std::string::npos)
          << message;
    }
  }

  static constexpr DType kFloat = DType::Float32;
  Builder b;
  NodeId x = b.input(kFloat, {4});
  NodeId ids = b.input(DType::Int64, {4});
  Index i = Index::variable(0, 4);
};

TEST_F(Verifier, RefusesWrongTypes) {
  const NodeId half = b.cast(x, DType::Float16);
  expect_refusal({Map{Op::Exp}, DType::Float16, {4}, {half}}, "does not take this type");
  expect_refusal({Map{Op::Add}, kFloat, {4}, {ids, x}}, "wrong type");
  expect_refusal({Map{Op::Lt}, kFloat, {4}, {x, x}}, "gives another type");
  expect_refusal({Cast{}, DType::Float64, {4}, {half}}, "only to and from float32");
  expect_refusal({Cast{true}, DType::Int64, {4}, {x}}, "bits are kept");
  expect_refusal({Constant{Scalar::real(0.1)}, kFloat, {}, {}}, "not of its type");
  expect_refusal({Scan{Op::Sub, 0}, kFloat, {4}, {x}}, "cannot combine");
  expect_refusal({Random{}, DType::Int32, {4}, {ids, ids}}, "of rank 0");
}

TEST_F(Verifier, RefusesWrongShapesAndIndices) {
  expect_refusal({Map{Op::Exp}, kFloat, {5}, {x}}, "shape differs");
  expect_refusal({View{{i + 1}}, kFloat, {4}, {x}}, "leaves its tensor");
  expect_refusal({View{{i}}, kFloat, {3}, {x}}, "does not match its axis");
  expect_refusal({Concat{0}, kFloat, {7}, {x, x}}, "do not add up");
  expect_refusal({Gather{{Index::variable(1, 5)}, {5}}, kFloat, {4}, {x, ids}}, "leaves its tensor");
  expect_refusal({Reduce{Reducer::Sum, {1}}, kFloat, {1}, {x}}, "axis is out of range");
  expect_refusal({Store{{0}}, kFloat, {4}, {x}}, "may share memory");
}

TEST_F(Verifier, RefusesWrongUses) {
  const NodeId stored = b.store(x, {1});
  b.output(stored);
  const NodeId computed = b.map(Op::Exp, {x});
  const NodeId pair = b.reduce(Reducer::ArgMax, x, {0});
  b.store_into(x, computed);
  expect_refusal({Map{Op::Exp}, kFloat, {4}, {b.graph().size() - 1}}, "store into an input");
  expect_refusal({Map{Op::Exp}, kFloat, {4}, {99}}, "does not come before");
  expect_refusal({Map{Op::Exp}, kFloat, {1}, {pair}}, "results are picked");
  expect_refusal({Opaque{}, DType::Object, {}, {computed}}, "not addressable");
  expect_refusal({Scatter{{Index::variable(1, 4)}, {4}}, kFloat, {4}, {stored, x, ids}}, "no other use");
  expect_refusal({Store{{1}, true, 1}, kFloat, {4}, {x}}, "does not fit the input");
}

TEST_F(Verifier, RefusesAnOutputThatIsNotInMemory) {
  const NodeId computed = b.map(Op::Exp, {x});
  Graph graph = b.graph();
  graph.outputs.push_back({computed, {1}});
  EXPECT_THROW(verify(graph), Error);
}

}  // namespace
}  // namespace fusewright
