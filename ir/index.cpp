// Arithmetic on index expressions. Division and remainder use the variables' ranges to simplify, so that a
// reshape followed by its inverse cancels out.
#include "ir/index.h"

#include <algorithm>
#include <iterator>
#include <numeric>
#include <optional>

#include "ir/support/error.h"

namespace fusewright {
namespace {

int64_t floor_divide(int64_t value, int64_t divisor) {
  return value / divisor - (value % divisor < 0 ? 1 : 0);
}

// index = factor * high + low, where the least value of low lies in [0, factor).
struct Multiples {
  Index high;
  Index low;
};

Multiples take_multiples(const Index& index, int64_t factor) {
  Multiples parts{.low = index.constant()};
  for (const auto& [atom, coefficient] : index.terms()) {
    const bool is_high = coefficient % factor == 0;
    Index& part = is_high ? parts.high : parts.low;
    part = part.plus_times(Index::of(atom), is_high ? coefficient / factor : coefficient);
  }
  if (const int64_t carried = floor_divide(parts.low.min(), factor); carried != 0) {
    parts = {parts.high + carried, parts.low - carried * factor};
  }
  return parts;
}

// The largest proper factor f of `divisor` for which index = f * high + low with low in [0, f), if there is
// one. Then index / divisor is high / (divisor / f), which is simpler.
std::optional<int64_t> separable_factor(const Index& index, int64_t divisor) {
  std::vector<int64_t> sizes;
  for (const Term& term : index.terms()) sizes.push_back(std::abs(term.coefficient));
  std::ranges::sort(sizes, std::greater{});
  int64_t factor = divisor;
  for (const int64_t size : sizes) {
    factor = std::gcd(factor, size);
    if (factor == 1) break;
    if (factor < divisor && take_multiples(index, factor).low.max() < factor) return factor;
  }
  return std::nullopt;
}

// The digit, if the index is nothing but one digit.
const Atom* lone_digit(const Index& index) {
  if (index.constant() != 0 || index.terms().size() != 1) return nullptr;
  const Term& term = index.terms()[0];
  return term.coefficient == 1 && !term.atom.is_variable() ? &term.atom : nullptr;
}

Index digit(const Index& base, int64_t divisor, int64_t modulus) {
  const int64_t values = base.max() / divisor + 1;
  if (modulus >= values) modulus = 0;
  return Index::of({.extent = modulus == 0 ? values : modulus,
                    .base = std::make_shared<const Index>(base),
                    .divisor = divisor,
                    .modulus = modulus});
}

int64_t evaluated(const Index& index, const auto& value_of) {
  int64_t sum = index.constant();
  for (const auto& [atom, coefficient] : index.terms()) {
    const int64_t value =
        atom.is_variable() ? value_of(atom.variable) : evaluated(*atom.base, value_of) / atom.divisor;
    sum += coefficient * (atom.modulus == 0 ? value : value % atom.modulus);
  }
  return sum;
}

// The index where `variable` has this value and all others are 0.
int64_t evaluate_at(const Index& index, int variable, int64_t position) {
  return evaluated(index, [&](int other) { return other == variable ? position : 0; });
}

}  // namespace

std::strong_ordering Atom::operator<=>(const Atom& other) const {
  if (is_variable() != other.is_variable()) return other.is_variable() <=> is_variable();
  if (variable != other.variable) return variable <=> other.variable;
  if (divisor != other.divisor) return divisor <=> other.divisor;
  if (modulus != other.modulus) return modulus <=> other.modulus;
  if (extent != other.extent || base == other.base) return extent <=> other.extent;
  return *base <=> *other.base;
}

void Terms::push_back(const Atom& atom, int64_t coefficient) {
  if (many_.empty() && count_ < few_.size()) {
    Term& term = few_.at(count_++);
    term.atom = atom;
    term.coefficient = coefficient;
    return;
  }
  if (many_.empty()) {
    many_.reserve(2 * few_.size());
    std::ranges::move(few_, std::back_inserter(many_));
    count_ = 0;
  }
  many_.push_back({atom, coefficient});
}

std::strong_ordering Index::operator<=>(const Index& other) const {
  if (const auto order = constant_ <=> other.constant_; order != 0) return order;
  const std::span<const Term> mine = terms();
  const std::span<const Term> theirs = other.terms();
  return std::lexicographical_compare_three_way(mine.begin(), mine.end(), theirs.begin(), theirs.end());
}

Index Index::variable(int id, int64_t extent) { return of({.variable = id, .extent = extent}); }

Index Index::of(const Atom& atom) {
  Index index;
  if (atom.extent > 1) index.terms_.push_back(atom, 1);
  return index;
}

int64_t Index::min() const {
  int64_t least = constant_;
  for (const Term& term : terms()) least += std::min<int64_t>(term.coefficient, 0) * (term.atom.extent - 1);
  return least;
}

int64_t Index::max() const {
  int64_t most = constant_;
  for (const Term& term : terms()) most += std::max<int64_t>(term.coefficient, 0) * (term.atom.extent - 1);
  return most;
}

int Index::complexity() const {
  int atoms = 0;
  for (const Term& term : terms()) atoms += 1 + (term.atom.is_variable() ? 0 : term.atom.base->complexity());
  return atoms;
}

int64_t Index::coefficient(int variable) const {
  for (const Term& term : terms()) {
    if (term.atom.variable == variable) return term.coefficient;
  }
  return 0;
}

bool Index::uses(int variable) const {
  return std::ranges::any_of(terms(), [&](const Term& term) {
    return term.atom.is_variable() ? term.atom.variable == variable : term.atom.base->uses(variable);
  });
}

void Index::for_each_variable(const std::function<void(const Atom&)>& visit) const {
  for (const Term& term : terms()) {
    if (term.atom.is_variable()) {
      visit(term.atom);
    } else {
      term.atom.base->for_each_variable(visit);
    }
  }
}

int64_t Index::known_factor() const {
  int64_t factor = std::abs(constant_);
  for (const Term& term : terms()) factor = std::gcd(factor, term.coefficient);
  return factor;
}

// Like plus_times, without the `recombine`.
Index Index::merged(const Index& other, int64_t factor) const {
  if (factor == 0) return *this;
  Index sum = constant_ + other.constant_ * factor;
  const std::span<const Term> added = other.terms();
  auto next = added.begin();
  for (const auto& [atom, own] : terms()) {
    for (; next != added.end() && next->atom < atom; ++next)
      sum.terms_.push_back(next->atom, next->coefficient * factor);
    const int64_t coefficient =
        own + (next != added.end() && next->atom == atom ? (next++)->coefficient * factor : 0);
    if (coefficient != 0) sum.terms_.push_back(atom, coefficient);
  }
  for (; next != added.end(); ++next) sum.terms_.push_back(next->atom, next->coefficient * factor);
  return sum;
}

// Merges adjacent digits of one base: x % 4 + 4 * (x / 4 % 5) becomes x % 20.
void Index::recombine() {
  for (const Term& low : terms()) {
    if (low.atom.modulus == 0) continue;
    for (const Term& high : terms()) {
      if (high.atom.is_variable() || high.coefficient != low.coefficient * low.atom.modulus) continue;
      const Index whole = *low.atom.base / low.atom.divisor;
      const Index above = whole / low.atom.modulus;
      const int64_t modulus = high.atom.modulus;
      if ((modulus == 0 ? above : above % modulus) != of(high.atom)) continue;
      const Index joined = modulus == 0 ? whole : whole % (low.atom.modulus * modulus);
      Index result = merged(of(low.atom), -low.coefficient)
                         .merged(of(high.atom), -high.coefficient)
                         .merged(joined, low.coefficient);
      if (result.complexity() >= complexity()) continue;
      *this = std::move(result);
      return recombine();
    }
  }
}

Index Index::plus_times(const Index& other, int64_t factor) const {
  Index sum = merged(other, factor);
  if (factor != 0 && !is_affine() && !other.is_affine()) sum.recombine();
  return sum;
}

Index Index::operator*(int64_t factor) const { return Index().merged(*this, factor); }

Index Index::operator/(int64_t divisor) const {
  ensure(divisor > 0, "an index is divided by ", divisor);
  if (divisor == 1) return *this;
  const auto [quotient, rest] = take_multiples(*this, divisor);
  if (rest.max() < divisor) return quotient;
  if (const auto factor = separable_factor(rest, divisor)) {
    return quotient + take_multiples(rest, *factor).high / (divisor / *factor);
  }
  const Atom* inner = lone_digit(rest);
  if (inner == nullptr || inner->modulus % divisor != 0) return quotient + digit(rest, divisor, 0);
  const Index whole = *inner->base / (inner->divisor * divisor);
  return quotient + (inner->modulus == 0 ? whole : whole % (inner->modulus / divisor));
}

Index Index::operator%(int64_t modulus) const {
  ensure(modulus > 0, "an index is taken modulo ", modulus);
  Index rest = take_multiples(*this, modulus).low;
  if (rest.max() < modulus) return rest;
  if (const auto factor = separable_factor(rest, modulus)) {
    const auto [high, low] = take_multiples(rest, *factor);
    return (high % (modulus / *factor) * *factor).merged(low, 1);
  }
  const Atom* inner = lone_digit(rest);
  if (inner == nullptr || inner->modulus % modulus != 0) return digit(rest, 1, modulus);
  return inner->divisor == 1 ? *inner->base % modulus : digit(*inner->base, inner->divisor, modulus);
}

template <class Replacement>
Index Index::substituted(const Replacement& replacement) const {
  Index sum = constant_;
  for (const auto& [atom, coefficient] : terms()) {
    if (atom.is_variable()) {
      sum = sum.merged(replacement(atom), coefficient);
      continue;
    }
    const Index quotient = atom.base->substituted(replacement) / atom.divisor;
    sum = sum.merged(atom.modulus == 0 ? quotient : quotient % atom.modulus, coefficient);
  }
  if (!sum.is_affine()) sum.recombine();
  return sum;
}

Index Index::substitute(const std::function<Index(const Atom&)>& replacement) const {
  return substituted(replacement);
}

Index Index::substitute(std::span<const Index> replacements) const {
  return substituted([&](const Atom& atom) -> const Index& { return replacements[atom.variable]; });
}

int64_t Index::evaluate(std::span<const int64_t> values) const {
  return evaluated(*this, [&](int variable) { return values[variable]; });
}

size_t Index::hash() const {
  auto seed = static_cast<size_t>(constant_);
  for (const auto& [atom, coefficient] : terms()) {
    const size_t own = atom.is_variable() ? atom.variable : mix_hash(atom.base->hash(), atom.divisor);
    seed = mix_hash(mix_hash(seed, own + 1), coefficient);
  }
  return seed;
}

std::string Index::str() const {
  std::vector<std::string> parts;
  for (const auto& [atom, coefficient] : terms()) {
    std::string part = atom.is_variable() ? text('i', atom.variable) : text('(', atom.base->str(), ')');
    if (atom.divisor != 1) part += text(" / ", atom.divisor);
    if (atom.modulus != 0) part += text(" % ", atom.modulus);
    parts.push_back(coefficient == 1 ? part : text(part, " * ", coefficient));
  }
  if (constant_ != 0 || parts.empty()) parts.push_back(text(constant_));
  return join(parts, " + ");
}

Indices axis_variables(const Shape& sizes, int first) {
  Indices indices;
  indices.reserve(sizes.size());
  for (const int64_t size : sizes) indices.push_back(Index::variable(first++, size));
  return indices;
}

bool is_identity(const Indices& indices, const Shape& sizes) {
  if (indices.size() != sizes.size()) return false;
  for (int axis = 0; axis < length(sizes); ++axis) {
    if (indices[axis] != Index::variable(axis, sizes[axis])) return false;
  }
  return true;
}

Indices substitute(const Indices& indices, std::span<const Index> replacements) {
  Indices result;
  result.reserve(indices.size());
  for (const Index& index : indices) result.push_back(index.substitute(replacements));
  return result;
}

Index linear_offset(const Indices& indices, const Shape& strides) {
  Index offset;
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    if (strides[axis] != 0) offset = offset.plus_times(indices[axis], strides[axis]);
  }
  return offset;
}

Indices unflatten(const Index& position, const Shape& sizes) {
  Indices indices(sizes.size());
  Index rest = position;
  for (int axis = length(sizes) - 1; axis >= 0; --axis) {
    indices[axis] = axis == 0 ? rest : rest % sizes[axis];
    if (axis > 0) rest = rest / sizes[axis];
  }
  return indices;
}

int64_t stride_along(const Index& offset, int variable) {
  const int64_t second = evaluate_at(offset, variable, 1);
  const int64_t stride = second - evaluate_at(offset, variable, 0);
  if (stride >= 0) return stride;
  const int64_t next = evaluate_at(offset, variable, 2) - second;
  return std::abs(next) < -stride ? next : stride;  // a roll may wrap around at its first step
}

int64_t spread_along(const Index& offset, int variable, int count) {
  Shape offsets(count);
  for (int k = 0; k < count; ++k) offsets[k] = evaluate_at(offset, variable, k);
  return std::ranges::max(offsets) - std::ranges::min(offsets);
}

}  // namespace fusewright
