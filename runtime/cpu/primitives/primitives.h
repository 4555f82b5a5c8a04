// The primitives of the CPU executor: loops over the elements of one block, compiled ahead of time. Each
// function here picks the one for an operation and a type, in the widest vector instructions that the
// processor has. Types are plain, and no narrow floats, unless a comment says otherwise. A bool is a byte
// that is 0 or 1.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>

#include "ir/ops.h"

namespace fusewright::cpu {

// Blocks are dense arrays, at any alignment. Most primitives take `inner` elements of each operand.
struct Arguments {
  std::byte* result = nullptr;
  std::array<std::byte*, 3> operands = {};
  // A row-major shape, for primitives that reduce or broadcast.
  int64_t outer = 1;
  int64_t reduced = 1;
  int64_t inner = 1;
  int64_t start = 0;  // the block's first coordinate along its fastest dimension
};

using Primitive = std::function<void(const Arguments&)>;

// Which operand of a binary operation has only one element for each of the `outer` rows.
enum class PerRow : uint8_t { Neither, First, Second };

// The operations that are exact, or a few instructions long. Empty for any other. `type` is the last
// operand's.
Primitive arithmetic(Op op, DType type, PerRow per_row = PerRow::Neither);
// A transcendental function. Empty if the C library has no vector version of it.
Primitive vector_function(Op op, DType type);
// Any operation on floats, one element at a time. Blocks hold float64, and the result is rounded to `type`.
Primitive scalar_function(Op op, DType type);
// Also between float32 and the narrow floats.
Primitive cast(DType from, DType to);

// Running totals, one for each element of [outer, inner], which take terms of the shape [outer, reduced,
// inner].
struct Accumulator {
  int width = 0;     // the bytes of one total
  Primitive start;   // the result is fresh totals
  Primitive add;     // operands: totals, terms
  Primitive merge;   // operands: totals, later totals
  Primitive finish;  // operand: totals; empty if they are the results as they stand
  Primitive scan;    // as `add`, but the result has every running total; Fma takes factors, then terms
};
// Each total takes `terms` terms in all. With `in_order` they are added one after another, so that it does
// not depend on the blocks.
Accumulator accumulator(Op combine, DType type, int64_t terms, bool in_order, bool reverse);

Primitive constant(Scalar value, DType type);
// The int64 numbers from `start` on.
Primitive coordinates();
// Operands: int64 indices, and perhaps bools. An index outside [0, limit) is an error, or 0 where its bool is
// false.
Primitive checked_index(int64_t limit, std::string failure);
// Operands: int64 positions, and a sorted table. Counts the table's entries up to each position, in int64.
Primitive search(DType table_type, int64_t entries, int64_t stride);
// Operands: int64 positions, a seed and a stream.
Primitive random_bits();

}  // namespace fusewright::cpu
