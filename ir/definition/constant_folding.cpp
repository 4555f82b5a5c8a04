// Looks each operation up in the tables of ir/expressions.h.
#include "ir/definition/constant_folding.h"

#include <optional>

#include "ir/expressions.h"

namespace fusewright {
namespace {

// Empty if the table lacks the operation. A unary one ignores `b`, and a bool comes as 0 or 1.
template <class Number, class Table>
std::optional<Number> compute(const Table& table, Op op, Number a, Number b) {
#define FUSEWRIGHT_ROW(id, name, ...)                    \
  if constexpr (requires { table.name(a); }) {           \
    if (op == Op::id) return table.name(a);              \
  } else if constexpr (requires { table.name(a, b); }) { \
    if (op == Op::id) return table.name(a, b);           \
  }
  FUSEWRIGHT_OPS(FUSEWRIGHT_ROW)
#undef FUSEWRIGHT_ROW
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
