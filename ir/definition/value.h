// The handle by which a Fusion's methods take operands and return results.
#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <vector>

#include "ir/dtype.h"

namespace fusewright {

// An input of a fusion, or the result of one of its primitives. A plain number converts to a literal, which
// belongs to no fusion and is accepted wherever a scalar is.
struct Value {
  enum class Kind : uint8_t { Tensor, Scalar, Object };
  // The memory that already holds the elements, if any.
  enum class Storage : uint8_t { None, Input, ViewOfInput, Own };

  Value(Kind kind, DType dtype, int rank) : kind(kind), dtype(dtype), rank(rank) {}
  Value(Scalar literal, DType dtype) : kind(Kind::Scalar), dtype(dtype), foldable(true), constant(literal) {}
  // NOLINTBEGIN(google-explicit-constructor)
  template <std::integral Integer>
  Value(Integer literal)
      : Value(Scalar::integer(static_cast<int64_t>(literal)),
              std::same_as<Integer, bool> ? DType::Bool : DType::Int64) {}
  Value(double literal) : Value(Scalar::real(literal), DType::Float64) {}
  // NOLINTEND(google-explicit-constructor)
  static Value tensor(DType dtype, int rank) { return {Kind::Tensor, dtype, rank}; }
  static Value object() { return {Kind::Object, DType::Object, 0}; }
  // An optional operand that was left out.
  static Value none() { return object(); }

  bool is_literal() const { return id < 0; }
  bool is_scalar() const { return kind == Kind::Scalar; }
  bool is_none() const { return is_literal() && !constant; }
  // Ignores which fusion each belongs to, so that two fusions can be compared.
  bool operator==(const Value& other) const {
    return id == other.id && dtype == other.dtype && constant == other.constant;
  }

  Kind kind;
  DType dtype;
  Storage storage = Storage::None;
  bool foldable = false;  // a scalar that binding can constant-fold, so it may be used as a size
  int rank = 0;
  int id = -1;          // the index of the primitive that defines it
  int input = -1;       // its position, if it is an input
  uint64_t fusion = 0;  // the serial number of its fusion
  std::optional<Scalar> constant;
};

using Values = std::vector<Value>;
// Negative axes count from the end.
using Axes = std::vector<int>;

}  // namespace fusewright
