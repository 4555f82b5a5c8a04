// The elementwise primitives, and Philox random bits.
#include <array>

#include "ir/support/error.h"
#include "runtime/evaluator/primitives.h"
#include "runtime/evaluator/special.h"

namespace fusewright::evaluator {
namespace {

template <int Arity, class Function>
HostTensor elementwise(Operands operands, const Function& function) {
  HostTensor result(operands[0]->size());
  [&]<size_t... K>(std::index_sequence<K...>) {
    const std::array data = {operands[K]->data()...};
    for (Eigen::Index i = 0; i < result.size(); ++i) result[i] = function(data[K][i]...);
  }(std::make_index_sequence<Arity>{});
  return result;
}

// Instantiates the expression for each kind of number that the rule admits, so none can be missing.
template <int Arity, TypeRule Rule, class Expression>
HostTensor map_row(DType type, Operands operands, Precision precision, const Expression& expression) {
  constexpr bool kIsReal = Rule != TypeRule::Complex && Rule != TypeRule::Parts;
  if constexpr (kIsReal && Rule != TypeRule::Bits && Rule != TypeRule::Integer && Rule != TypeRule::Select) {
    const SpecialExpressions reals{{{}, type, precision}};
    const auto on_elements = [&](auto... elements) -> Element {
      const auto result = expression(reals, to_real(elements)...);
      return Rule == TypeRule::Predicate ? static_cast<Element>(result) : to_element(result);
    };
    if (is_floating(type)) return elementwise<Arity>(operands, on_elements);
  }
  if constexpr (kIsReal && Rule != TypeRule::Floating) {
    const IntegerExpressions integers{{}, type};
    return elementwise<Arity>(operands,
                              [&](auto... elements) -> Element { return expression(integers, elements...); });
  }
  fail(ErrorKind::Internal, "internal error: an operation on floats got ", name_of(type));
}

HostTensor unrounded_map(Op op, DType type, Operands operands, Precision precision) {
  switch (op) {
#define FUSEWRIGHT_ROW(id, name, arity, rule, instructions, ...)     \
  case Op::id:                                                       \
    return map_row<arity, TypeRule::rule>(type, operands, precision, \
                                          [](const auto& table, auto... x) { return table.name(x...); });
    FUSEWRIGHT_OPS(FUSEWRIGHT_ROW)
#undef FUSEWRIGHT_ROW
  }
  fail(ErrorKind::Internal, "internal error: an unknown operation");
}

constexpr uint32_t low_half(uint64_t value) { return static_cast<uint32_t>(value); }
constexpr uint32_t high_half(uint64_t value) { return static_cast<uint32_t>(value >> 32U); }

std::array<uint32_t, 4> philox_block(uint64_t seed, uint64_t stream, uint64_t block) {
  std::array counter = {low_half(block), high_half(block), low_half(stream), high_half(stream)};
  std::array key = {low_half(seed), high_half(seed)};
  for (int round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{0xD2511F53} * counter[0];
    const uint64_t second = uint64_t{0xCD9E8D57} * counter[2];
    counter = {high_half(second) ^ counter[1] ^ key[0], low_half(second),
               high_half(first) ^ counter[3] ^ key[1], low_half(first)};
    key = {key[0] + 0x9E3779B9, key[1] + 0xBB67AE85};
  }
  return counter;
}

}  // namespace

HostTensor map(Op op, DType type, Operands operands, Precision precision) {
  const HostTensor& first = *operands[0];
  if (op == Op::RealPart) return first.head(first.size() / 2);
  if (op == Op::ImagPart) return first.tail(first.size() / 2);
  if (op == Op::MakeComplex) return (HostTensor(2 * first.size()) << first, *operands[1]).finished();
  return rounded(unrounded_map(op, type, operands, precision), result_type(op, type), precision);
}

HostTensor philox(Element seed, Element stream, int64_t count) {
  HostTensor result(count);
  std::array<uint32_t, 4> block{};
  for (int64_t position = 0; position < count; ++position) {
    if (position % 4 == 0) block = philox_block(seed, stream, position / 4);
    result[position] = static_cast<int32_t>(block[position % 4]);
  }
  return result;
}

}  // namespace fusewright::evaluator
