// The state of one binding: what each step of a fusion has become. Private to the primitives.
#pragma once

#include <span>

#include "ir/builder.h"
#include "ir/definition/binding.h"
#include "ir/definition/value.h"

namespace fusewright {

// A node, or a number that becomes a constant only where a node needs it.
struct BoundValue {
  BoundValue() = default;
  BoundValue(NodeId node) : node(node) {}  // NOLINT(google-explicit-constructor)
  BoundValue(Scalar number, bool from_sizes) : number(number), from_sizes(from_sizes) {}

  NodeId node = -1;
  std::optional<Scalar> number;
  bool from_sizes = false;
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
         int trailing_count, int step_count);

  void push(const BoundValue& bound) { steps_.push_back(bound); }
  BoundValue input(int position);
  BoundValue trailing_input(int place) { return input(first_trailing_ + place); }
  bool writes_inputs() const { return writes_inputs_; }

  BoundValue bound(const Value& value) const;
  NodeId node(const Value& value) { return node(value, value.dtype); }
  NodeId node(const Value& value, DType type);
  Shape shape(const Value& value) const;

  // For scalars that the fusion has marked as needed.
  Scalar number(const Value& value) const;
  int64_t integer(const Value& value) const { return number(value).as_integer(); }
  Shape integers(const Values& values) const;
  // Rejects negative sizes.
  Shape sizes(const Values& values) const;
  SliceRange slice_range(int64_t size, const std::optional<Value>& start, const std::optional<Value>& stop,
                         const Value& step) const;

  NodeId broadcast(NodeId node, const Shape& sizes, std::string_view argument);
  // Broadcasts the operands, and widens narrow floats around the operation.
  NodeId map(Op op, std::vector<NodeId> operands);

  Builder builder;

 private:
  BoundValue add_input(int position);

  std::span<const InputDeclaration> declarations_;
  std::span<const InputFacts> inputs_;
  std::vector<BoundValue> steps_;
  std::vector<BoundValue> added_inputs_;
  int first_trailing_;
  bool writes_inputs_;
};

// Sums and products of sizes that a user gave, which must not wrap.
int64_t checked_sum(int64_t a, int64_t b);
int64_t checked_product(int64_t a, int64_t b);
// An expected size of -1 is any size.
void check_shape(const Shape& sizes, const Shape& expected, std::string_view argument);
Shape without_axes(const Shape& sizes, const Axes& axes);

}  // namespace fusewright
