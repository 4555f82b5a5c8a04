// What is known at compile time about each element of a thread's vectors: its indices, its guards, and which
// of its values other elements compute too. Elements are numbered over a set of dimensions, the lowest
// fastest.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "scheduler/tiling/vectorization.h"

namespace fusewright {

struct Patch;

class Elements {
 public:
  // An index at one element: a constant, plus a base that all elements may share.
  struct Offset {
    int base = 0;
    int64_t constant = 0;
  };
  // A *condition* is the number of a set of tiled indices, and holds where none of those is negative.
  static constexpr int kAlways = 0;
  static constexpr int kNever = 1;

  Elements(const Domain& domain, const Vectorizer& vectors);

  // For each element over `from`, its number over `to`, which is a subset.
  const std::vector<int>& projection(DimSet from, DimSet to);
  std::vector<Offset> offsets(const Index& tiled, DimSet dims);
  const Index& base(int number) const { return bases_[number]; }

  // For each element over the value's varying_dims(). Empty unless the value only tests indices, and the
  // kernel has windows.
  const std::vector<int>& conditions(InstructionId id) const { return conditions_[id]; }
  const Indices& bounds(int condition) const { return bounds_[condition]; }

  // By InstructionId: how many of its elements the kernel must compute. NVRTC computes equal values once, as
  // where taps pick the same element of a patch, and drops those that only a false condition would select.
  std::vector<int> count_distinct(const std::vector<std::shared_ptr<const Patch>>& patches);

 private:
  std::vector<int> find_conditions(InstructionId id);
  std::vector<int> where_not_negative(const Index& tiled, DimSet dims);
  int condition_of(Indices bounds);
  int both(int first, int second);
  // If the value is a select whose condition is known at this element: the operand that it takes. Else -1.
  int known_choice(InstructionId id, int element);
  std::vector<std::vector<size_t>> number_values(const std::vector<std::shared_ptr<const Patch>>& patches);

  const Domain& domain_;
  const Vectorizer& vectors_;
  std::vector<std::vector<int>> projections_;
  Indices bases_;
  std::map<Index, int> base_numbers_;
  std::vector<Indices> bounds_;
  std::map<Indices, int> condition_numbers_;
  std::map<std::pair<int, int>, int> conjunctions_;
  std::vector<std::vector<int>> conditions_;  // by instruction
};

}  // namespace fusewright
