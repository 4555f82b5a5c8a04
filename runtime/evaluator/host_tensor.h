// How the evaluator holds values: 64 bits for each element, in row-major order. A float of any type
// is the bits of a double, and an integer or a bool is an int64, so moving elements needs no type. A complex
// tensor is its real parts followed by its imaginary ones; it is only loaded, stored, packed and unpacked.
#pragma once

#include <Eigen/Core>
#include <bit>
#include <cstdint>

#include "ir/dtype.h"
#include "runtime/evaluator/evaluator.h"

namespace fusewright::evaluator {

using Element = int64_t;
using HostTensor = Eigen::Array<Element, Eigen::Dynamic, 1>;

inline double to_real(Element element) { return std::bit_cast<double>(element); }
inline Element to_element(double value) { return std::bit_cast<Element>(value); }
inline Element element_of(Scalar value, DType type) {
  return is_floating(type) ? to_element(value.as_real()) : value.as_integer();
}

// Rounds reals, or wraps integers, to values that the type can hold.
HostTensor rounded(HostTensor values, DType type, Precision precision);
HostTensor converted(HostTensor values, DType from, DType to, Precision precision);
HostTensor reinterpreted(HostTensor values, DType to);

// Offsets are in elements. Memory need not be aligned.
HostTensor load(const void* memory, DType type, HostTensor offsets);
void store(void* memory, DType type, const HostTensor& offsets, const HostTensor& values);

}  // namespace fusewright::evaluator
