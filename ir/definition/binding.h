// Binding: specializes a Fusion, whose sizes are symbolic, to a Graph for the inputs of one call.
#pragma once

#include <optional>
#include <span>

#include "ir/graph.h"

namespace fusewright {

class Fusion;

// What a fusion requires of one input.
struct InputDeclaration {
  enum class Kind : uint8_t { Tensor, HostTensor, Number, Object };  // a HostTensor has rank 0
  Kind kind = Kind::Tensor;
  DType dtype = DType::Float32;
  Shape sizes;              // -1 where any size will do
  bool sets_shape = false;  // a Number whose value binding needs
  bool written = false;     // overwritten in place
};

// The properties of one actual input that a plan may depend on.
struct InputFacts {
  DType dtype = DType::Float32;
  Shape sizes;
  Shape strides;
  int alignment = kMaxAlignment;
  int overlap_class = -1;
  std::optional<Scalar> value;  // given if the declaration has `sets_shape`
  bool operator==(const InputFacts&) const = default;
};

void check_input_count(size_t expected, size_t given);
// Throws if the inputs do not match their declarations, or if a shape that follows from them is invalid.
Graph bind(const Fusion& fusion, std::span<const InputFacts> inputs);

}  // namespace fusewright
