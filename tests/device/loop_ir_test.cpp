// How the loop IR compares and prints.
#include "codegen/loop_ir.h"

#include <gtest/gtest.h>

#include <cmath>

#include "codegen/cuda_printer.h"

namespace fusewright {
namespace {

std::string source_of(const Expr& expr) {
  const Function function{.name = "f", .body = {Assign{var("result"), expr}}};
  return print_cuda({&function, 1});
}

std::string printed(const Expr& expr) {
  constexpr std::string_view kTarget = "result = ";
  const std::string source = source_of(expr);
  const size_t begin = source.rfind(kTarget) + kTarget.size();
  return source.substr(begin, source.rfind(';') - begin);
}

TEST(LoopIr, PrintsTheParenthesesThatCNeeds) {
  const Expr a = var("a");
  const Expr b = var("b");
  EXPECT_EQ(printed((a + b) * 2 + a * b), "(a + b) * 2 + a * b");
  EXPECT_EQ(printed(a - (b - 1) + (a + b)), "a - (b - 1) + a + b");
  EXPECT_EQ(printed(a * (b / 2) % 3), "a * (b / 2) % 3");
  EXPECT_EQ(printed(-(-a) - -(a + b)), "-(-a) - -(a + b)");
  EXPECT_EQ(printed(equal(a & 1, 0) && a < b), "(a & 1) == 0 && a < b");
  EXPECT_EQ(printed(conditional(a, b, 0) + address(a, b)[1]), "(a ? b : 0) + (a + (b))[1]");
}

TEST(LoopIr, SkipsEmptyOperandsOfSumsAndConjunctions) {
  EXPECT_EQ(printed(Expr() + var("a") && Expr()), "a");
  EXPECT_EQ(printed((Expr() + Expr()).or_zero()), "0");
}

TEST(LoopIr, PrintsLiteralsInTheirTypes) {
  EXPECT_EQ(printed(literal(Scalar::integer(1), DType::Float16)), "1.0f");
  EXPECT_EQ(printed(literal(Scalar::real(-HUGE_VAL), DType::Float64)), "-double(kInfinity)");
  EXPECT_EQ(printed(literal(lowest(DType::Int64), DType::Int64)), "(-9223372036854775807LL - 1)");
  EXPECT_EQ(printed(literal(lowest(DType::Int8), DType::Int8)), "i8(-128)");
  EXPECT_EQ(printed(bit_mask(6)), "0b110");
}

TEST(LoopIr, ComparesByStructure) {
  const auto load = [](DType type, int64_t offset) { return call("load", {type}, {var("p", 0) + offset}); };
  const Expr first = load(DType::Int8, 1);
  EXPECT_TRUE(first == load(DType::Int8, 1));
  EXPECT_FALSE(first == load(DType::Int8, 2));
  EXPECT_FALSE(first == load(DType::UInt8, 1));
  EXPECT_FALSE(literal(Scalar::real(0.0), DType::Float32) == literal(Scalar::real(-0.0), DType::Float32));
}

TEST(LoopIr, GetsHelpersForCallsAndNotForVariables) {
  EXPECT_NE(source_of(call("modulo", {1, 2})).find("Index modulo("), std::string::npos);
  EXPECT_EQ(source_of(var("modulo")).find("Index modulo("), std::string::npos);
}

}  // namespace
}  // namespace fusewright
