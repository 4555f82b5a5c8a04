// What the primitives are written with. A loop is plain C++, which the compiler vectorizes once for each
// width of vector. Only those copies use instructions beyond the baseline, so one binary runs on every
// processor.
#pragma once

#include <bit>
#include <cmath>
#include <cstring>
#include <type_traits>

#include "ir/expressions.h"
#include "ir/support/error.h"
#include "runtime/cpu/primitives/primitives.h"

#ifdef __x86_64__
#define FUSEWRIGHT_VECTORS_OF_32 gnu::target("avx2,fma")
#define FUSEWRIGHT_VECTORS_OF_64 gnu::target("avx2,fma,avx512f,avx512vl,avx512bw,avx512dq")
#endif

namespace fusewright::cpu {

// 16, 32 or 64: the widest that the processor has, and that FUSEWRIGHT_VECTOR_BYTES allows.
int vector_bytes();

template <auto loop, class Parameter>
[[gnu::flatten]] void in_baseline(const Parameter& parameter) {
  loop(parameter);
}

#ifdef __x86_64__
template <auto loop, class Parameter>
[[gnu::flatten, FUSEWRIGHT_VECTORS_OF_32]] void in_vectors_of_32(const Parameter& parameter) {
  loop(parameter);
}

template <auto loop, class Parameter>
[[gnu::flatten, FUSEWRIGHT_VECTORS_OF_64]] void in_vectors_of_64(const Parameter& parameter) {
  loop(parameter);
}
#endif

// The copy of a loop for this processor. Each width adds to the build's time, so a loop may name its widest.
template <auto loop, int Widest = 64, class Parameter = Arguments>
auto vectorized() -> void (*)(const Parameter&) {
#ifdef __x86_64__
  if constexpr (Widest >= 64) {
    if (vector_bytes() >= 64) return in_vectors_of_64<loop, Parameter>;
  }
  if constexpr (Widest >= 32) {
    if (vector_bytes() >= 32) return in_vectors_of_32<loop, Parameter>;
  }
#endif
  return in_baseline<loop, Parameter>;
}

// On integers, the widest vectors bring little but the instructions for int64 that narrower ones lack.
template <class T>
constexpr int kWidestFor = std::is_floating_point_v<T> || sizeof(T) == 8 ? 64 : 32;

template <class T>
T read(const std::byte* block, int64_t position) {
  T value;
  std::memcpy(&value, block + position * int64_t{sizeof value}, sizeof value);
  return value;
}

template <class T>
void write(std::byte* block, int64_t position, T value) {
  std::memcpy(block + position * int64_t{sizeof value}, &value, sizeof value);
}

// Calls `visit` with a number of the C++ type that holds the elements.
template <class Visit>
auto with_number(DType type, const Visit& visit) {
  switch (type) {
    case DType::Bool:
    case DType::UInt8: return visit(uint8_t{});
    case DType::Int8: return visit(int8_t{});
    case DType::Int16: return visit(int16_t{});
    case DType::Int32: return visit(int32_t{});
    case DType::Int64: return visit(int64_t{});
    case DType::Float32: return visit(float{});
    case DType::Float64: return visit(double{});
    default: fail(ErrorKind::Internal, "internal error: no primitive computes in ", name_of(type));
  }
}

// Likewise for any type, with one that only has its size.
template <class Visit>
auto with_bits(DType type, const Visit& visit) {
  switch (size_of(type)) {
    case 1: return visit(uint8_t{});
    case 2: return visit(uint16_t{});
    case 4: return visit(uint32_t{});
    case 8: return visit(uint64_t{});
    default: return visit(std::array<uint64_t, 2>{});
  }
}

// Bools are computed as uint8, where `or` is max and `and` is min.
constexpr Op on_bytes(Op op, DType type) {
  if (type != DType::Bool || (op != Op::Add && op != Op::Mul)) return op;
  return op == Op::Add ? Op::Max : Op::Min;
}

// The rows of ir/ops.h that have vector instructions, under their names, in a float's own type.
template <class T>
struct FloatExpressions : OrderedExpressions<T> {
  using Bits = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;

  static T neg(T x) { return -x; }
  static T abs(T x) { return std::abs(x); }
  static T ceil(T x) { return std::ceil(x); }
  static T floor(T x) { return std::floor(x); }
  static T trunc(T x) { return std::trunc(x); }
  static T round(T x) { return std::nearbyint(x); }
  static T reciprocal(T x) { return 1 / x; }
  static T sqrt(T x) { return std::sqrt(x); }
  static T rsqrt(T x) { return 1 / std::sqrt(x); }
  static bool signbit(T x) { return std::bit_cast<Bits>(x) < 0; }
  static T add(T a, T b) { return a + b; }
  static T sub(T a, T b) { return a - b; }
  static T mul(T a, T b) { return a * b; }
  static T div(T a, T b) { return a / b; }
  // The two choices differ only for zeros and NaN, where the union of their bits is -0 or a NaN.
  static T min(T a, T b) {
    return std::bit_cast<T>(std::bit_cast<Bits>(a < b ? a : b) | std::bit_cast<Bits>(b < a ? b : a));
  }
  // Likewise, but the sign is set only if both have it.
  static T max(T a, T b) {
    const auto first = std::bit_cast<Bits>(a > b ? a : b);
    const auto second = std::bit_cast<Bits>(b > a ? b : a);
    return std::bit_cast<T>((first | second) ^ ((first ^ second) & std::bit_cast<Bits>(T{-0.0})));
  }
  static T copysign(T a, T b) { return std::copysign(a, b); }
  static T fma(T a, T b, T c) { return std::fma(a, b, c); }
};

template <class T>
auto expressions_for() {
  if constexpr (std::is_floating_point_v<T>) {
    return FloatExpressions<T>{};
  } else {
    // Only its width matters.
    constexpr std::array kTypes = {DType::Int8, DType::Int16, DType::Int32, DType::Int64};
    return IntegerExpressions{{}, kTypes[std::countr_zero(sizeof(T))]};
  }
}

// How reductions, scans and scatters combine two numbers.
template <Op Combine, class T>
T combined(T a, T b) {
  using Table = decltype(expressions_for<T>());
  if constexpr (Combine == Op::Add) return static_cast<T>(Table::add(a, b));
  if constexpr (Combine == Op::Mul) return static_cast<T>(Table::mul(a, b));
  if constexpr (std::is_integral_v<T>) return Combine == Op::Min ? std::min(a, b) : std::max(a, b);
  return static_cast<T>(Combine == Op::Min ? Table::min(a, b) : Table::max(a, b));
}

// Calls `visit` with Add, Mul, Min or Max as a constant.
template <class Visit>
auto with_combine(Op op, const Visit& visit) {
  switch (op) {
    case Op::Add: return visit(std::integral_constant<Op, Op::Add>{});
    case Op::Mul: return visit(std::integral_constant<Op, Op::Mul>{});
    case Op::Min: return visit(std::integral_constant<Op, Op::Min>{});
    case Op::Max: return visit(std::integral_constant<Op, Op::Max>{});
    default: fail(ErrorKind::Internal, "internal error: nothing combines by ", info(op).name);
  }
}

}  // namespace fusewright::cpu
