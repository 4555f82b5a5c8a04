// Recognises quantised codes: values that are some bits of a loaded integer, plus a constant.
#pragma once

#include <optional>
#include <vector>

#include "scheduler/domain/instruction_builder.h"

namespace fusewright {

struct BitField {
  InstructionId load = kNoInstruction;
  int first = 0;  // its lowest bit, in the loaded element
  int width = 0;
  bool is_signed = false;  // in two's complement
  int64_t addend = 0;

  int64_t min() const { return addend - (is_signed ? int64_t{1} << (width - 1) : 0); }
  int64_t max() const { return min() + (int64_t{1} << width) - 1; }
  // Whether the type has each of its values.
  bool fits(DType type) const;
};

// By instruction.
using BitFields = std::vector<std::optional<BitField>>;

// The field that the instruction computes, if any. `fields` covers the instructions before it.
std::optional<BitField> find_bit_field(const InstructionBuilder& values, InstructionId id,
                                       const BitFields& fields);

}  // namespace fusewright
