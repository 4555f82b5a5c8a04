// Builds a list of instructions, with common subexpressions merged.
#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "ir/support/hash_index.h"
#include "scheduler/domain/domain.h"

namespace fusewright {

// Tracks the ranges of int64 values, and narrows to int32 those that provably fit, as most indices do.
class InstructionBuilder {
 public:
  const Instruction& operator[](InstructionId id) const { return instructions_[id]; }
  int size() const { return length(instructions_); }

  // Adds the guard, `statistic`, the count and the index's data variables to the operands. Returns an equal
  // instruction if there is one.
  InstructionId add(Instruction instruction);
  InstructionId constant(Scalar number, DType type, bool from_sizes = false);
  InstructionId position(const Index& index);
  InstructionId map(Op op, std::vector<InstructionId> operands);
  // Limits a float32 to [-bound, bound].
  InstructionId clamp_magnitude(InstructionId value, double bound);
  // The graph's Cast: rounds to a narrow float, and may leave an int64 narrowed.
  InstructionId cast(InstructionId value, DType type);
  // Converts only if the compute types differ. So a float32 is not rounded to a narrow float, and a narrowed
  // int64 is widened.
  InstructionId convert(InstructionId value, DType type);
  // Whether rounding to this narrow float would change nothing.
  bool is_exact_in(InstructionId value, DType type) const;

  std::vector<Instruction> take() && { return std::move(instructions_); }

 private:
  struct Range {
    int64_t min = 0;
    int64_t max = 0;
  };

  InstructionId add_narrowed(Instruction instruction, std::optional<Range> range);
  std::optional<Range> range_of(Op op, const std::vector<InstructionId>& operands) const;

  std::vector<Instruction> instructions_;
  HashIndex interned_;
  std::unordered_map<InstructionId, Range> ranges_;  // of the narrowed instructions
};

}  // namespace fusewright
