#include "ir/builder.h"

#include <gtest/gtest.h>

#include "ir/address.h"
#include "ir/support/error.h"
#include "ir/verifier.h"

namespace fusewright {
namespace {

class Building : public testing::Test {
 protected:
  void TearDown() override { verify(b.graph()); }

  Builder b;
  NodeId x = b.input(DType::Float32, {4, 6});
};

TEST_F(Building, SharesEqualNodesButNotMemoryOrCalls) {
  EXPECT_EQ(b.map(Op::Exp, {x}), b.map(Op::Exp, {x}));
  EXPECT_NE(b.constant_like(x, 0.0), b.constant_like(x, -0.0));
  EXPECT_NE(b.input(DType::Float32, {4, 6}), x);
  EXPECT_NE(b.store(x, {6, 1}), b.store(x, {6, 1}));
  EXPECT_NE(b.opaque({.name = "f"}, {x}), b.opaque({.name = "f"}, {x}));
}

TEST_F(Building, ViewsThatUndoEachOtherVanish) {
  EXPECT_EQ(b.permute(b.permute(x, {1, 0}), {1, 0}), x);
  EXPECT_EQ(b.reshape(b.reshape(b.reshape(x, {24}), {2, 2, 6}), {4, 6}), x);
  EXPECT_EQ(b.slice(b.slice(x, 1, 5, 6, -1), 1, 5, 6, -1), x);
  EXPECT_EQ(b.reshape(b.slice(b.broadcast(x, {3, 4, 6}), 0, 2, 1), {4, 6}), x);
}

TEST_F(Building, AChainOfViewsIsOneAddress) {
  const Address address =
      address_of(b.graph(), b.permute(b.slice(b.slice(x, 1, 1, 3, 2), 0, 2, 2), {1, 0})).value_or(Address{});
  EXPECT_EQ(address.strides, (Shape{2, 6}));
  EXPECT_EQ(address.offset, 13);
  EXPECT_FALSE(address_of(b.graph(), b.reshape(b.permute(x, {1, 0}), {24})));
}

TEST_F(Building, WhatIsEmptyFoldsToAConstant) {
  const NodeId none = b.slice(x, 1, 0, 0);
  EXPECT_TRUE(b[b.map(Op::Exp, {none})].is<Constant>());
  EXPECT_EQ(b.concat({none, x, none}, 1), x);
  const NodeId product = b.reduce(Reducer::Prod, none, {1});
  EXPECT_EQ(product, b.constant(Scalar::real(1), DType::Float32, {4, 1}));
}

TEST_F(Building, ASumOfOneElementStillClearsTheSignOfZero) {
  const NodeId column = b.slice(x, 1, 2, 1);
  EXPECT_EQ(b.reduce(Reducer::Max, column, {1}), column);
  EXPECT_EQ(b.reduce(Reducer::Sum, column, {1}), b.map(Op::Add, {column, b.constant_like(column, 0)}));
}

TEST_F(Building, OnlyACastThatLosesNothingIsUndone) {
  const NodeId narrow = b.cast(x, DType::BFloat16);
  const NodeId rounded = b.cast(narrow, DType::Float32);
  EXPECT_NE(rounded, x);
  EXPECT_EQ(b.cast(rounded, DType::BFloat16), narrow);
  const NodeId half = b.cast(narrow, DType::Float16);
  EXPECT_EQ(b[half].operands, std::vector{rounded});
}

TEST_F(Building, AWideConcatenationIsNested) {
  const NodeId joined = b.concat(std::vector<NodeId>(2000, x), 0);
  EXPECT_EQ(b.shape(joined), (Shape{8000, 6}));
  for (const Node& node : b.graph().nodes) EXPECT_LT(node.operands.size(), 100U);
}

TEST_F(Building, ALayoutCostsAStoreOnlyIfTheValueLacksIt) {
  const NodeId transposed = b.permute(x, {1, 0});
  EXPECT_EQ(b.with_strides(transposed, {1, 6}), transposed);
  const Address copy = address_of(b.graph(), b.with_strides(transposed, {4, 1})).value_or(Address{});
  EXPECT_TRUE(b[copy.memory].is<Store>());
  EXPECT_EQ(copy.strides, (Shape{4, 1}));
}

TEST_F(Building, AnInputThatOverlapsItselfCannotBeWritten) {
  const NodeId expanded = b.input(DType::Float32, {4, 6}, {.strides = {0, 1}});
  EXPECT_THROW(b.store_into(expanded, x), Error);
}

}  // namespace
}  // namespace fusewright
