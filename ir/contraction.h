// Matrix products as graph nodes: a sum of products over broadcast operands.
#pragma once

#include "ir/builder.h"

namespace fusewright {

// The product of `left` and `right`, by the shape rules of NumPy's matmul: leading axes broadcast, and an
// operand of rank 1 is a vector. Narrow floats give float32. Throws if the shapes do not agree.
NodeId contract(Builder& builder, NodeId left, NodeId right);

inline bool is_contraction(const Node& node) { return node.is<Reduce>() && node.as<Reduce>().is_contraction; }

}  // namespace fusewright
