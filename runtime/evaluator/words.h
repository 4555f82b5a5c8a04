// How the evaluator holds values: a 64-bit word for each element, in row-major order. A float of any type
// is the bits of a double, and an integer or a bool is an int64, so moving elements needs no type.
#pragma once

#include <Eigen/Core>
#include <bit>
#include <cstdint>

#include "ir/dtype.h"
#include "runtime/evaluator.h"

namespace fusewright::evaluator {

using Word = int64_t;
using Words = Eigen::Array<Word, Eigen::Dynamic, 1>;

inline double to_real(Word word) { return std::bit_cast<double>(word); }
inline Word to_word(double value) { return std::bit_cast<Word>(value); }

// Rounds reals, or wraps integers, to values that the type can hold.
Words rounded(Words values, DType type, Precision precision);
Words converted(Words values, DType from, DType to, Precision precision);
Words reinterpreted(Words values, DType to);

// Offsets are in elements. Memory need not be aligned.
Words load(const void* memory, DType type, Words offsets);
void store(void* memory, DType type, const Words& offsets, const Words& values);

}  // namespace fusewright::evaluator
