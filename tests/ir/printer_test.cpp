#include "ir/printer.h"

#include <gtest/gtest.h>

#include "ir/builder.h"

namespace fusewright {
namespace {

TEST(Printer, ShowsEachNodeWithItsTypeAndAttributes) {
  Builder b;
  const NodeId x = b.input(DType::Float32, {2, 3});
  const NodeId scaled = b.map(Op::Mul, {x, b.constant_like(x, 0.5)});
  b.output(b.reduce(Reducer::Sum, b.permute(scaled, {1, 0}), {1}));
  EXPECT_EQ(graph_text(b.graph()),
            "%0: float32[2, 3] = input(0, strides=[3, 1])\n"
            "%1: float32[2, 3] = constant(0.5)\n"
            "%2: float32[2, 3] = mul(%0, %1)\n"
            "%3: float32[3, 2] = view(%2, [i1, i0])\n"
            "%4: float32[3, 1] = sum(%3, axes=[1])\n"
            "%5: float32[3, 1] = store(%4, strides=[1, 1], shareable)\n"
            "output %5, strides=[1, 1]\n");
  EXPECT_EQ(operation_name(b[scaled]), "mul");
}

TEST(Printer, NameOfACallCannotEndAComment) {
  Builder b;
  const NodeId call = b.opaque({.name = "a*/\nb\\", .numbers = {Scalar::integer(7)}}, {});
  EXPECT_EQ(node_text(b.graph(), call), "%0: object[] = call(a?/?b?, 7)");
}

}  // namespace
}  // namespace fusewright
