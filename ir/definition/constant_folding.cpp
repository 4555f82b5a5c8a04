// Looks each operation up in the tables of ir/expressions.h.
#include "ir/definition/constant_folding.h"

#include <optional>

#include "ir/expressions.h"

namespace fusewright {
namespace {

// Empty if the expression takes neither one number nor two. A bool comes as 0 or 1.
template <class Table, class Number, class Expression>
std::optional<Number> compute_row(const Table& table, Number a, Number b, const Expression& expression) {
  if constexpr (requires { expression(table, a); }) return expression(table, a);
  if constexpr (requires { expression(table, a, b); }) return expression(table, a, b);
  return std::nullopt;
}

// Empty if the table lacks the operation.
template <class Number, class Table>
std::optional<Number> compute(const Table& table, Op op, Number a, Number b) {
  switch (op) {
#define FUSEWRIGHT_ROW(id, name, ...) \
  case Op::id:                        \
    return compute_row(table, a, b,   \
                       [](const auto& t, auto... x) -> decltype(t.name(x...)) { return t.name(x...); });
    FUSEWRIGHT_OPS(FUSEWRIGHT_ROW)
#undef FUSEWRIGHT_ROW
  }
  return std::nullopt;
}

}  // namespace

bool can_fold(Op op) {
  return op == Op::Where || compute<int64_t>(IntegerExpressions{}, op, 1, 1) ||
         compute<double>(FoldableRealExpressions{}, op, 1, 1);
}

Scalar fold(Op op, DType type, std::span<const Scalar> operands) {
  const Scalar a = operands.front();
  const Scalar b = operands.back();
  if (op == Op::Where) return a.as_integer() != 0 ? operands[1] : b;
  const Scalar result =
      is_floating(type)
          ? Scalar::real(compute(FoldableRealExpressions{}, op, a.as_real(), b.as_real()).value())
          : Scalar::integer(
                compute(IntegerExpressions{{}, type}, op, a.as_integer(), b.as_integer()).value());
  return result.converted(result_type(op, type));
}

}  // namespace fusewright
