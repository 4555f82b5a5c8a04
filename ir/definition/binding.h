// From a fusion, whose sizes are open, to a graph for one call's sizes.
#pragma once

#include <optional>
#include <span>

#include "ir/graph.h"

namespace fusewright {

class Fusion;

// What a fusion says of one of its inputs.
struct InputDeclaration {
  enum class Kind : uint8_t { Tensor, HostTensor, Number, Object };  // a HostTensor has rank 0
  Kind kind = Kind::Tensor;
  DType dtype = DType::Float32;
  Shape sizes;              // -1 where any size will do
  bool sets_shape = false;  // a Number whose value binding needs
  bool written = false;
};

// All that a plan may depend on, of one input of one call.
struct InputFacts {
  DType dtype = DType::Float32;
  Shape sizes;
  Shape strides;
  int alignment = kMaxAlignment;
  int overlap_class = -1;
  std::optional<Scalar> value;  // where the declaration sets a shape
  bool operator==(const InputFacts&) const = default;
};

const std::vector<InputDeclaration>& input_declarations(const Fusion& fusion);
// Checks the count, types, ranks and sizes of the inputs, and every shape that follows from them.
Graph bind(const Fusion& fusion, std::span<const InputFacts> inputs);

}  // namespace fusewright
