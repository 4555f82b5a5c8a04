// The graph's primitives, as functions of words.
#pragma once

#include <span>
#include <utility>

#include "ir/graph.h"
#include "runtime/evaluator/words.h"

namespace fusewright::evaluator {

using Operands = std::span<const Words* const>;

// `type` is that of the last operand.
Words map(Op op, DType type, Operands operands, Precision precision);
Words philox(Word seed, Word stream, int64_t count);

// The index's value at every element of `sizes`. Variable rank + j takes its values from `lookups[j]`.
Words tabulate(const Index& index, const Shape& sizes, Operands lookups = {});
Words strided_offsets(const Shape& sizes, const Shape& strides);
Words take(const Words& values, Words offsets);
void check_in_range(Operands lookups, const Shape& limits, std::string_view failure);
Words concatenate(Operands pieces, const Shape& sizes, int axis);

// These three accumulate in double or int64, and leave the rounding to the caller. `sizes` are the operand's.
std::pair<Words, Words> reduce(const Reduce& how, DType type, const Shape& sizes, const Words& values);
Words scan(const Scan& how, DType type, const Shape& sizes, const Words& values);
Words scatter(Op combine, DType type, Words base, const Words& offsets, const Words& updates);

// These two likewise.
Words recurrence(const Scan& how, const Shape& sizes, const Words& factors, const Words& terms);
Words reduce_segments(Op combine, DType type, const Shape& sizes, const Words& values, const Words& splits);
// For each of `count` positions, the number of splits that are no greater.
Words search(const Words& splits, int64_t count);

}  // namespace fusewright::evaluator
