#include "tests/evaluator/fixture.h"

namespace fusewright {
namespace {

using enum DType;

TEST_F(Evaluator, NarrowFloatsRoundToEvenAndOverflow) {
  const auto cast = [&](DType type, const Values& values) { return b.cast(input(Float32, values), type); };
  expect(cast(Float8E4M3, {17, 19, 464, 465, -kInf, 0x1p-10, 0x3p-10, -0.0}),
         {16, 20, 448, kNaN, kNaN, 0, 0x1p-8, -0.0});
  expect(cast(Float8E5M2, {9, 11, 61439, -61440, 1e30, kNaN, 0x1p-16}),
         {8, 12, 57344, -kInf, kInf, kNaN, 0x1p-16});
  expect(cast(Float16, {2049, 2051, 65519, 65520, 0x1p-24, 0x1p-25}), {2048, 2052, 65504, kInf, 0x1p-24, 0});
  expect(cast(BFloat16, {257, 259, 0x1p-133, 0x1.ffp127, kNaN}), {256, 260, 0x1p-133, kInf, kNaN});
}

TEST_F(Evaluator, FloatsSaturateAndIntegersWrap) {
  const NodeId x = input(Float64, {-1.9, 300.7, 1e30, -1e30, kNaN});
  expect(b.cast(x, Int32), {-1, 300, INT32_MAX, INT32_MIN, 0});
  expect(b.cast(x, UInt8), {255, 44, 255, 0, 0});
  expect(b.cast(x, Bool), {1, 1, 1, 1, 1});
  expect(b.cast(input(Int32, {0, 256, 200}), Int8), {0, 0, -56});
  expect(b.cast(input(Int32, {0, 256}), Bool), {0, 1});
}

TEST_F(Evaluator, LargeIntegerRoundsOnceToFloat) {
  const NodeId above_tie = b.map(Op::Add, {input(Int64, {0x1p60 + 0x1p36}), input(Int64, {1})});
  expect(b.cast(above_tie, Float32), {0x1p60 + 0x1p37});
}

TEST_F(Evaluator, BitsSurviveATripThroughFloatMemory) {
  const Values bits = {0x7f800001, -1, 0x3f800000, 1};
  expect(b.reinterpret(b.store(b.reinterpret(input(Int32, bits), Float32), {1}), Int32), bits);
}

TEST_F(Evaluator, IntegerDivisionNeverTraps) {
  const NodeId x = input(Int64, {7, -7, 7, 5, -0x1p63});
  const NodeId y = input(Int64, {2, 2, -2, 0, -1});
  expect(b.map(Op::Div, {x, y}), {3, -3, -3, 0, -0x1p63});
  expect(b.map(Op::FloorDiv, {x, y}), {3, -4, -4, 0, -0x1p63});
  expect(b.map(Op::Fmod, {x, y}), {1, -1, 1, 0, 0});
  expect(b.map(Op::Remainder, {x, y}), {1, 1, -1, 0, 0});
}

TEST_F(Evaluator, IntegerOperationsKeepToTheirWidth) {
  const NodeId x = input(Int8, {-128, -1, -2, 3, 1});
  const NodeId y = input(Int8, {1, -3, 8, 5, -1});
  expect(b.map(Op::ShiftLeft, {x, y}), {0, 0, 0, 96, 0});
  expect(b.map(Op::ShiftRight, {x, y}), {-64, -1, -1, 0, 0});
  expect(b.map(Op::ShiftRightLogical, {x, y}), {64, 0, 0, 0, 0});
  expect(b.map(Op::Pow, {x, y}), {-128, -1, 0, -13, 1});
  expect(b.map(Op::Gcd, {x, y}), {1, 1, 2, 1, 1});
  expect(b.map(Op::Abs, {x}), {-128, 1, 2, 3, 1});
}

TEST_F(Evaluator, BoolsStayZeroOrOne) {
  const NodeId p = input(Bool, {0, 1, 1});
  const NodeId q = input(Bool, {0, 0, 1});
  expect(b.cast(b.map(Op::Add, {p, q}), Int32), {0, 1, 1});
  expect(b.map(Op::BitNot, {p}), {1, 0, 0});
  expect(b.map(Op::Where, {q, input(Float32, {1, 2, 0.5}), input(Float32, {-0.0, kNaN, 6})}),
         {-0.0, kNaN, 0.5});
}

TEST_F(Evaluator, SpecialValuesFollowTheTable) {
  const NodeId x = input(Float32, {kNaN, 1, 0.0, -0.0, -kInf});
  const NodeId y = input(Float32, {1, kNaN, -0.0, 0.0, -kInf});
  expect(b.map(Op::Min, {x, y}), {kNaN, kNaN, -0.0, -0.0, -kInf});
  expect(b.map(Op::Max, {x, y}), {kNaN, kNaN, 0.0, 0.0, -kInf});
  expect(b.map(Op::LogAddExp, {x, y}), {kNaN, kNaN, std::log(2.0F), std::log(2.0F), -kInf});
  expect(b.map(Op::Exp, {input(Float64, {-kInf, kInf})}), {0, kInf});
  expect(b.map(Op::Round, {input(Float32, {0.5, 1.5, 2.5, -0.5})}), {0, 2, 2, -0.0});
  expect(b.map(Op::FloorDiv, {input(Float64, {1, -1, 1}), input(Float64, {0.1, kInf, 0})}), {9, -1, kInf});
  expect(b.map(Op::Nextafter, {input(Float32, {1, 0}), input(Float32, {2, -1})}), {1 + 0x1p-23, -0x1p-149});
  expect(b.map(Op::Erfinv, {input(Float64, {-1, -0.0, 1, 2, kNaN})}), {-kInf, -0.0, kInf, kNaN, kNaN});
}

TEST_F(Evaluator, InverseErrorFunctionsHoldInTheTails) {
  const Values points = {1e-300, 1e-20, 0.3, 0.5, 0.7, 0.999999};
  const NodeId x = input(Float64, points);
  const Values roots = value_of(b.map(Op::Erfinv, {x}));
  const Values tail_roots = value_of(b.map(Op::Erfcinv, {x}));
  for (size_t k = 0; k < points.size(); ++k) {
    EXPECT_NEAR(std::erf(roots[k]) / points[k], 1, 1e-15);
    // erfc magnifies a relative error in its argument r by 2 r^2.
    EXPECT_NEAR(std::erfc(tail_roots[k]) / points[k], 1, 1e-15 * (1 + 2 * tail_roots[k] * tail_roots[k]));
  }
}

TEST_F(Evaluator, WidePrecisionRoundsOnlyWhereTheProgramAsks) {
  const NodeId one = input(Float32, {1});
  const NodeId sum = b.map(Op::Add, {one, input(Float32, {0x1p-30})});
  const NodeId difference = b.map(Op::Sub, {sum, one});
  expect(difference, {0});
  precision = Precision::Wide;
  expect(difference, {0x1p-30});
  expect(b.map(Op::Sub, {b.store(sum, {1}), one}), {0});
  expect(b.map(Op::Sub, {b.cast(b.cast(sum, Float64), Float32), one}), {0});
  expect(b.map(Op::Sub, {b.cast(b.cast(sum, Float16), Float32), one}), {0});
}

// The first known answer of the Random123 library: a key and a counter of zeros.
TEST_F(Evaluator, RandomIsPhilox) {
  const NodeId zero = b.constant({}, Int64);
  const Values bits = value_of(b.map(Op::BitAnd, {b.cast(b.random(zero, zero, {2, 3}), Int64),
                                                  b.constant(Scalar::integer(UINT32_MAX), Int64, {2, 3})}));
  EXPECT_EQ(Values(bits.begin(), bits.begin() + 4), (Values{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}));
  EXPECT_NE(bits[4], bits[0]);
}

}  // namespace
}  // namespace fusewright
