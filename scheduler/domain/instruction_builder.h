// A growing list of values in which equal ones are shared.
#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "ir/support/hash_index.h"
#include "scheduler/domain/domain.h"

namespace fusewright {

// An int64 that is known to fit 32 bits, as arithmetic on positions mostly does, is held in an int32.
class InstructionBuilder {
 public:
  const Instruction& operator[](InstructionId id) const { return values_[id]; }
  int size() const { return length(values_); }

  // Completes the operands from the guard, the pivot, the count and the index.
  InstructionId add(Instruction value);
  InstructionId constant(Scalar number, DType type, bool from_sizes = false);
  InstructionId position(const Index& index);
  InstructionId map(Op op, std::vector<InstructionId> operands);
  InstructionId cast(InstructionId value, DType type);
  // Unlike `cast`, this gives an int64 its full width.
  InstructionId exactly(InstructionId value, DType type);
  // Whether rounding to this narrow float would change nothing.
  bool is_exact_in(InstructionId value, DType type) const;

  std::vector<Instruction> take() && { return std::move(values_); }

 private:
  struct Range {
    int64_t least = 0;
    int64_t most = 0;
  };

  InstructionId narrowed(Instruction value, std::optional<Range> range);
  std::optional<Range> range_of(Op op, const std::vector<InstructionId>& operands) const;

  std::vector<Instruction> values_;
  HashIndex shared_;
  std::unordered_map<InstructionId, Range> ranges_;  // of the narrowed values
};

}  // namespace fusewright
