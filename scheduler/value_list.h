// A growing list of values in which equal ones are shared.
#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "ir/hash_index.h"
#include "scheduler/domain.h"

namespace fusewright {

// An int64 that is known to fit 32 bits, as arithmetic on positions mostly does, is held in an int32.
class ValueList {
 public:
  const Value& operator[](ValueId id) const { return values_[id]; }
  int size() const { return length(values_); }

  // Completes the operands from the guard, the pivot, the count and the index.
  ValueId add(Value value);
  ValueId constant(Scalar number, DType type, bool from_sizes = false);
  ValueId position(const Index& index);
  ValueId map(Op op, std::vector<ValueId> operands);
  ValueId cast(ValueId value, DType type);
  // Unlike `cast`, this gives an int64 its full width.
  ValueId exactly(ValueId value, DType type);
  // Whether rounding to this narrow float would change nothing.
  bool is_exact_in(ValueId value, DType type) const;

  std::vector<Value> take() && { return std::move(values_); }

 private:
  struct Range {
    int64_t least = 0;
    int64_t most = 0;
  };

  ValueId narrowed(Value value, std::optional<Range> range);
  std::optional<Range> range_of(Op op, const std::vector<ValueId>& operands) const;

  std::vector<Value> values_;
  HashIndex shared_;
  std::unordered_map<ValueId, Range> ranges_;  // of the narrowed values
};

}  // namespace fusewright
