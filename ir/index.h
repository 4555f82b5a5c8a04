// Quasi-affine index expressions, which describe views, gathers and a kernel's accesses. An Index is a
// constant plus a weighted sum of atoms. An atom is a variable or a *digit*, `base / divisor % modulus`, as
// when a reshape splits a flat position into coordinates.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ir/shape.h"

namespace fusewright {

class Index;

// A variable, or a digit of another Index, whose base is never negative. Either takes values in [0, extent).
struct Atom {
  int variable = -1;
  int64_t extent = 0;
  std::shared_ptr<const Index> base;
  int64_t divisor = 1;
  int64_t modulus = 0;  // 0: no remainder is taken

  bool is_variable() const { return base == nullptr; }
  std::strong_ordering operator<=>(const Atom& other) const;
  bool operator==(const Atom& other) const { return (*this <=> other) == 0; }
};

struct Term {
  Atom atom;
  int64_t coefficient = 1;

  auto operator<=>(const Term&) const = default;
};

// A small vector. It holds two terms inline, which is enough for most indices.
class Terms {
 public:
  std::span<const Term> all() const {
    return many_.empty() ? std::span(few_.data(), count_) : std::span(many_);
  }
  void push_back(const Atom& atom, int64_t coefficient);

 private:
  std::array<Term, 2> few_;
  size_t count_ = 0;        // of `few_`
  std::vector<Term> many_;  // all of them, once they outgrow `few_`
};

// Kept in a normal form. Indices that compare equal are equivalent, and equivalent ones usually compare
// equal.
class Index {
 public:
  Index(int64_t constant = 0) : constant_(constant) {}  // NOLINT(google-explicit-constructor)
  static Index variable(int id, int64_t extent);
  static Index of(const Atom& atom);

  int64_t constant() const { return constant_; }
  std::span<const Term> terms() const { return terms_.all(); }
  bool is_constant() const { return terms().empty(); }
  bool is_affine() const { return is_constant() || terms().back().atom.is_variable(); }
  int64_t min() const;
  int64_t max() const;
  // The number of atoms, nested ones included.
  int complexity() const;
  // The variable's coefficient in the affine part, ignoring any digits that use it.
  int64_t coefficient(int variable) const;
  bool uses(int variable) const;
  void for_each_variable(const std::function<void(const Atom&)>& visit) const;
  // The largest number that is known to divide every value; 0 for the constant 0.
  int64_t known_factor() const;

  // The same as `*this + other * factor`.
  Index plus_times(const Index& other, int64_t factor) const;
  Index operator+(const Index& other) const { return plus_times(other, 1); }
  Index operator-(const Index& other) const { return plus_times(other, -1); }
  Index operator*(int64_t factor) const;
  // Both round towards minus infinity.
  Index operator/(int64_t divisor) const;
  Index operator%(int64_t modulus) const;

  Index substitute(const std::function<Index(const Atom& variable)>& replacement) const;
  // Both replace variable k by element k.
  Index substitute(std::span<const Index> replacements) const;
  int64_t evaluate(std::span<const int64_t> values) const;

  size_t hash() const;
  std::string str() const;
  std::strong_ordering operator<=>(const Index& other) const;
  bool operator==(const Index& other) const { return (*this <=> other) == 0; }

 private:
  Index merged(const Index& other, int64_t factor) const;
  void recombine();
  template <class Replacement>
  Index substituted(const Replacement& replacement) const;

  Terms terms_;  // sorted by atom
  int64_t constant_ = 0;
};

// One index for each axis of a tensor.
using Indices = std::vector<Index>;

// Variables first, first + 1, ... with these extents.
Indices axis_variables(const Shape& sizes, int first = 0);
// Whether the indices are `axis_variables(sizes)`.
bool is_identity(const Indices& indices, const Shape& sizes);
Indices substitute(const Indices& indices, std::span<const Index> replacements);
Index linear_offset(const Indices& indices, const Shape& strides);
// The indices of the element at a row-major position.
Indices unflatten(const Index& position, const Shape& sizes);
// The change of `offset` when `variable` goes from 0 to 1 and all others are 0: its stride, if it is affine.
int64_t stride_along(const Index& offset, int variable);
// The distance between the least and the greatest `offset` over the first `count` values of `variable`.
int64_t spread_along(const Index& offset, int variable, int count);

constexpr size_t mix_hash(size_t seed, size_t value) {
  return (seed ^ value) * 0x9e3779b97f4a7c15ULL + (seed >> 29U);
}

}  // namespace fusewright
