// The elementwise primitives that the compiler vectorizes.
#include "runtime/cpu/primitives/loops.h"

namespace fusewright::cpu {
namespace {

template <class T, class Result, int Arity, class Expression>
void map_loop(const Arguments& arguments) {
  const auto [result, operands, outer, reduced, count, start] = arguments;
  const auto table = expressions_for<T>();
  for (int64_t i = 0; i < count; ++i) {
    const auto x = [i](const std::byte* block) { return read<T>(block, i); };
    if constexpr (Arity == 1) write(result, i, static_cast<Result>(Expression{}(table, x(operands[0]))));
    if constexpr (Arity == 2)
      write(result, i, static_cast<Result>(Expression{}(table, x(operands[0]), x(operands[1]))));
    if constexpr (Arity == 3)
      write(result, i, Expression{}(table, x(operands[0]), x(operands[1]), x(operands[2])));
  }
}

template <class T, PerRow Which, class Expression>
void per_row_loop(const Arguments& arguments) {
  const auto [result, operands, rows, reduced, count, start] = arguments;
  constexpr bool kIsFirst = Which == PerRow::First;
  for (int64_t row = 0; row < rows; ++row) {
    const T number = read<T>(operands[kIsFirst ? 0 : 1], row);
    for (int64_t i = row * count; i < (row + 1) * count; ++i) {
      const T x = read<T>(operands[kIsFirst ? 1 : 0], i);
      write<T>(result, i, Expression{}(FloatExpressions<T>{}, kIsFirst ? number : x, kIsFirst ? x : number));
    }
  }
}

template <class T>
void where_loop(const Arguments& arguments) {
  const auto [result, operands, outer, reduced, count, start] = arguments;
  for (int64_t i = 0; i < count; ++i) {
    const T a = read<T>(operands[1], i);
    const T b = read<T>(operands[2], i);
    write<T>(result, i, read<uint8_t>(operands[0], i) != 0 ? a : b);
  }
}

// No processor has vector instructions for these on integers.
constexpr bool divides(Op op) {
  return op == Op::Div || op == Op::FloorDiv || op == Op::Fmod || op == Op::Remainder || op == Op::Pow ||
         op == Op::Gcd;
}

template <class T, int Arity, class Expression>
constexpr bool is_defined() {
  using Table = decltype(expressions_for<T>());
  if (Arity == 1) return std::is_invocable_v<Expression, Table, T>;
  return Arity == 2 ? std::is_invocable_v<Expression, Table, T, T>
                    : std::is_invocable_v<Expression, Table, T, T, T>;
}

using Loop = void (*)(const Arguments&);

template <class T, Op Id, int Arity, TypeRule Rule, class Expression>
Loop row_loop(PerRow per_row, Expression /*expression*/) {
  constexpr bool kIsFloat = std::is_floating_point_v<T>;
  if constexpr (Rule != TypeRule::Select && Id != Op::Copy && is_defined<T, Arity, Expression>()) {
    using Result = std::conditional_t<Rule == TypeRule::Predicate, uint8_t, T>;
    constexpr int kWidest = !kIsFloat && divides(Id) ? 16 : kWidestFor<T>;
    if (per_row == PerRow::Neither) return vectorized<map_loop<T, Result, Arity, Expression>, kWidest>();
  }
  if constexpr (kIsFloat && (Id == Op::Add || Id == Op::Mul || Id == Op::Min || Id == Op::Max ||
                             Id == Op::Sub || Id == Op::Div)) {
    if (per_row == PerRow::Second) return vectorized<per_row_loop<T, PerRow::Second, Expression>>();
    return vectorized<per_row_loop<T, PerRow::First, Expression>>();
  }
  return nullptr;
}

template <class T>
Loop loop_for(Op op, PerRow per_row) {
  switch (op) {
#define FUSEWRIGHT_ROW(id, name, arity, rule, instructions, ...) \
  case Op::id:                                                   \
    return row_loop<T, Op::id, arity, TypeRule::rule>(           \
        per_row,                                                 \
        [](const auto& table, auto... x) -> decltype(table.name(x...)) { return table.name(x...); });
    FUSEWRIGHT_OPS(FUSEWRIGHT_ROW)
#undef FUSEWRIGHT_ROW
  }
  return nullptr;
}

// A complex number is its two parts, one after the other.
template <class Part, Op Id>
void complex_loop(const Arguments& arguments) {
  const auto [result, operands, outer, reduced, count, start] = arguments;
  for (int64_t i = 0; i < count; ++i) {
    if constexpr (Id == Op::MakeComplex) {
      write(result, 2 * i, read<Part>(operands[0], i));
      write(result, 2 * i + 1, read<Part>(operands[1], i));
    } else {
      write(result, i, read<Part>(operands[0], 2 * i + (Id == Op::ImagPart ? 1 : 0)));
    }
  }
}

template <Op Id>
Loop complex_loop_for(DType type) {
  return real_type(type) == DType::Float32 ? vectorized<complex_loop<float, Id>>()
                                           : vectorized<complex_loop<double, Id>>();
}

}  // namespace

Primitive arithmetic(Op op, DType type, PerRow per_row) {
  if (per_row == PerRow::Neither) {
    if (op == Op::Where) return with_bits(type, []<class T>(T) { return vectorized<where_loop<T>>(); });
    if (op == Op::RealPart) return complex_loop_for<Op::RealPart>(type);
    if (op == Op::ImagPart) return complex_loop_for<Op::ImagPart>(type);
    if (op == Op::MakeComplex) return complex_loop_for<Op::MakeComplex>(type);
  }
  return with_number(type, [&]<class T>(T) { return loop_for<T>(on_bytes(op, type), per_row); });
}

}  // namespace fusewright::cpu
