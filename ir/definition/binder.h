// The visitor that turns a fusion's primitives into graph nodes for one call's sizes. Only ir/definition/
// uses it; others call `bind` in binding.h.
#pragma once

#include <span>

#include "ir/builder.h"
#include "ir/definition/binding.h"
#include "ir/definition/primitive.h"

namespace fusewright {

// What a primitive became: a node, a constant-folded number, or both. A number gets a Constant node only when
// another node uses it.
struct BoundValue {
  BoundValue() = default;
  BoundValue(NodeId node) : node(node) {}  // NOLINT(google-explicit-constructor)
  BoundValue(Scalar number, bool from_sizes) : number(number), from_sizes(from_sizes) {}

  NodeId node = -1;
  std::optional<Scalar> number;
  bool from_sizes = false;  // see Constant::from_sizes
  Shape strides;            // those that `with_strides` asked for
};

// The elements that a slice picks along one axis.
struct SliceRange {
  int64_t start = 0;
  int64_t count = 0;
  int64_t step = 1;
};

class Binder {
 public:
  Binder(std::span<const InputDeclaration> declarations, std::span<const InputFacts> inputs,
         int trailing_count, int primitive_count);

  // Takes the primitives in the order of recording.
  void visit(const Primitive& primitive);
  // An elementwise node. Broadcasts the operands, and computes narrow floats in float32.
  NodeId map(Op op, std::vector<NodeId> operands);

  Builder builder;

 private:
  // Each is defined next to the Fusion method that records its primitive.
#define FUSEWRIGHT_ROW(id, name) BoundValue bind_##name(const Primitive& p);
  FUSEWRIGHT_PRIMITIVES(FUSEWRIGHT_ROW)
#undef FUSEWRIGHT_ROW

  BoundValue input(int position);
  BoundValue add_input(int position);

  BoundValue bound(const Value& value) const;
  NodeId node(const Value& value) { return node(value, value.dtype); }
  NodeId node(const Value& value, DType type);
  Shape shape(const Value& value) const;
  NodeId broadcast(NodeId id, const Shape& target, std::string_view argument);

  // These take only scalars that the fusion has marked as needed.
  Scalar number(const Value& value) const;
  int64_t integer(const Value& value) const { return number(value).as_integer(); }
  Shape integers(std::span<const Value> values) const;
  // Like `integers`, but rejects negative ones.
  Shape sizes(std::span<const Value> values) const;
  // Of a Slice or a SliceScatter.
  SliceRange slice_range(const Primitive& p) const;

  struct Addressing;
  Addressing addressing(const Primitive& p, int first_index, const Shape& moved);

  std::span<const InputDeclaration> declarations_;
  std::span<const InputFacts> inputs_;
  std::vector<BoundValue> results_;  // by primitive
  std::vector<BoundValue> added_inputs_;
  int first_trailing_;
  bool writes_inputs_;
};

// Arithmetic on sizes from the user. Overflow is an error.
int64_t checked_sum(int64_t a, int64_t b);
int64_t checked_product(int64_t a, int64_t b);
// An expected size of -1 is any size.
void check_shape(const Shape& sizes, const Shape& expected, std::string_view argument);
Shape without_axes(const Shape& sizes, const Axes& axes);

}  // namespace fusewright
