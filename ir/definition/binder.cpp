// Checks and binds a call's inputs, dispatches on each opcode, and holds what all bind_ methods share.
#include "ir/definition/binder.h"

#include <algorithm>

#include "ir/definition/fusion.h"
#include "ir/passes/encoded_types.h"
#include "ir/passes/index_checks.h"

namespace fusewright {
namespace {

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  for (size_t back = 1; back <= std::min(a.size(), b.size()); ++back) {
    const int64_t left = a[a.size() - back];
    const int64_t right = b[b.size() - back];
    if (left != right && left != 1 && right != 1) {
      fail(ErrorKind::Value, "shapes ", shape_text(a), " and ", shape_text(b), " do not broadcast: at axis -",
           back, " the sizes must be equal or 1, but are ", left, " and ", right);
    }
    result[result.size() - back] = left == 1 ? right : left;
  }
  return result;
}

void check_tensor(int position, const InputDeclaration& declared, const InputFacts& facts) {
  if (facts.dtype != declared.dtype) {
    fail(ErrorKind::Type, "input ", position, " must have dtype ", name_of(declared.dtype), ", but has ",
         name_of(facts.dtype));
  }
  if (facts.sizes.size() != declared.sizes.size()) {
    fail(ErrorKind::Value, "input ", position, " must have rank ", declared.sizes.size(), ", but has rank ",
         facts.sizes.size(), " (shape ", shape_text(facts.sizes), ')');
  }
  if (facts.strides.size() != facts.sizes.size()) {
    fail(ErrorKind::Value, "input ", position, " must have ", facts.sizes.size(), " strides, but has ",
         facts.strides.size());
  }
  check_shape(facts.sizes, declared.sizes, text("input ", position));
}

void check_inputs(const std::vector<InputDeclaration>& declarations, std::span<const InputFacts> inputs) {
  check_input_count(declarations.size(), inputs.size());
  for (int position = 0; position < length(inputs); ++position) {
    const InputDeclaration& declared = declarations[position];
    if (declared.kind == InputDeclaration::Kind::Tensor ||
        declared.kind == InputDeclaration::Kind::HostTensor) {
      check_tensor(position, declared, inputs[position]);
    } else if (declared.sets_shape && !inputs[position].value) {
      fail(ErrorKind::Value, "input ", position, " sets a shape, so it must come with its value");
    }
  }
}

}  // namespace

void check_input_count(size_t expected, size_t given) {
  if (given == expected) return;
  fail(ErrorKind::Value, "the fusion takes ", expected, expected == 1 ? " input" : " inputs", ", but got ",
       given);
}

Graph bind(const Fusion& fusion, std::span<const InputFacts> inputs) {
  check_inputs(fusion.inputs_, inputs);
  Binder binder(fusion.inputs_, inputs, fusion.trailing_count_, fusion.primitive_count());
  for (const Primitive& primitive : fusion.primitives_) {
    binder.builder.set_origin({static_cast<int>(&primitive - fusion.primitives_.data())});
    try {
      binder.visit(primitive);
    } catch (const Error& error) {
      fail(error.kind(), fusion.labels_[primitive.label], ": ", error.what());
    }
  }
  Graph graph = std::move(binder.builder).finish();
  for (const auto& [output, id] : fusion.aliasing_outputs_) {
    const auto write =
        std::ranges::find(fusion.writes_, id, [](const auto& entry) { return entry.second.id; });
    if (write == fusion.writes_.end()) continue;
    const NodeId input = graph.inputs[write->first];
    graph.outputs[output] = {input, graph[input].as<Input>().strides};
  }
  if (fusion.checks_unused_) graph = with_checks_of_unused_indices(std::move(graph));
  return expand_encoded_types(std::move(graph));
}

Binder::Binder(std::span<const InputDeclaration> declarations, std::span<const InputFacts> inputs,
               int trailing_count, int primitive_count)
    : builder(primitive_count),
      declarations_(declarations),
      inputs_(inputs),
      first_trailing_(length(declarations) - trailing_count),
      writes_inputs_(std::ranges::any_of(declarations, &InputDeclaration::written)) {
  results_.reserve(primitive_count);
}

void Binder::visit(const Primitive& primitive) {
  switch (primitive.opcode) {
#define FUSEWRIGHT_ROW(id, name) \
  case Opcode::id: return results_.push_back(bind_##name(primitive));
    FUSEWRIGHT_PRIMITIVES(FUSEWRIGHT_ROW)
#undef FUSEWRIGHT_ROW
  }
}

BoundValue Binder::bind_input(const Primitive& p) { return input(*p.attributes.position); }
BoundValue Binder::bind_trailing_input(const Primitive& p) {
  return input(first_trailing_ + *p.attributes.position);
}

// The builder numbers inputs in the order they are added, so any earlier ones must be added first.
BoundValue Binder::input(int position) {
  while (length(added_inputs_) <= position) added_inputs_.push_back(add_input(length(added_inputs_)));
  return added_inputs_[position];
}

BoundValue Binder::add_input(int position) {
  using Kind = InputDeclaration::Kind;
  const InputDeclaration& declared = declarations_[position];
  const InputFacts& facts = inputs_[position];
  if (declared.kind == Kind::Tensor) {
    return builder.input(
        declared.dtype, facts.sizes,
        {.strides = facts.strides, .alignment = facts.alignment, .overlap_class = facts.overlap_class});
  }
  BoundValue result = builder.input(declared.dtype, {}, {.by_value = declared.kind != Kind::Object});
  if (declared.sets_shape && facts.value) {
    result.number = facts.value->converted(declared.dtype);
    result.from_sizes = true;
  }
  return result;
}

BoundValue Binder::bound(const Value& value) const {
  return value.is_literal() ? BoundValue(value.constant.value_or(Scalar()), false) : results_[value.id];
}

NodeId Binder::node(const Value& value, DType type) {
  const BoundValue known = bound(value);
  if (known.node >= 0) return builder.cast(known.node, type);
  return builder.constant(number(value), type, {}, known.from_sizes);
}

Shape Binder::shape(const Value& value) const {
  return value.rank == 0 ? Shape{} : builder.shape(results_[value.id].node);
}

Scalar Binder::number(const Value& value) const {
  const std::optional<Scalar> known = bound(value).number;
  if (!known) fail(ErrorKind::Internal, "internal error: binding has not worked out a scalar that it needs");
  return *known;
}

Shape Binder::integers(std::span<const Value> values) const {
  Shape result;
  result.reserve(values.size());
  for (const Value& value : values) result.push_back(integer(value));
  return result;
}

Shape Binder::sizes(std::span<const Value> values) const {
  Shape result = integers(values);
  if (std::ranges::any_of(result, [](int64_t size) { return size < 0; })) {
    fail(ErrorKind::Value, "sizes must not be negative, but the shape is ", shape_text(result));
  }
  return result;
}

SliceRange Binder::slice_range(const Primitive& p) const {
  const int64_t size = shape(p[0])[p.axis()];
  const int64_t stride = std::max(integer(p[3]), -INT64_MAX);
  if (stride == 0) fail(ErrorKind::Value, "the step must not be 0");
  const int64_t low = stride > 0 ? 0 : -1;
  const int64_t high = size + low;
  const auto clamped = [&](const Value& given, int64_t absent) {
    if (given.is_none()) return absent;
    const int64_t index = integer(given);
    return std::clamp(index < 0 ? index + size : index, low, high);
  };
  const int64_t first = clamped(p[1], stride > 0 ? low : high);
  const int64_t last = clamped(p[2], stride > 0 ? high : low);
  const int64_t distance = stride > 0 ? last - first : first - last;
  const int64_t count = distance <= 0 ? 0 : (distance - 1) / std::abs(stride) + 1;
  return {count == 0 ? 0 : first, count, count <= 1 ? 1 : stride};
}

NodeId Binder::broadcast(NodeId id, const Shape& target, std::string_view argument) {
  const Shape& own = builder[id].shape;
  if (own == target) return id;
  const auto expands = [](int64_t from, int64_t to) { return from == to || from == 1; };
  if (own.size() > target.size() || !std::equal(own.rbegin(), own.rend(), target.rbegin(), expands)) {
    fail(ErrorKind::Value, argument, " must broadcast to shape ", shape_text(target), ", but has shape ",
         shape_text(own));
  }
  return builder.broadcast(id, target);
}

NodeId Binder::map(Op op, std::vector<NodeId> operands) {
  const DType type = result_type(op, builder.dtype(operands.back()));
  Shape common;
  for (const NodeId operand : operands) {
    if (builder[operand].shape != common) common = broadcast_shapes(common, builder[operand].shape);
  }
  for (NodeId& operand : operands) {
    operand = broadcast(builder.cast(operand, compute_type(builder.dtype(operand))), common, "an operand");
  }
  return builder.cast(builder.map(op, std::move(operands)), type);
}

int64_t checked_sum(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) fail(ErrorKind::Value, a, " + ", b, " does not fit 64 bits");
  return sum;
}

int64_t checked_product(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) fail(ErrorKind::Value, a, " * ", b, " does not fit 64 bits");
  return product;
}

void check_shape(const Shape& sizes, const Shape& expected, std::string_view argument) {
  const auto matches = [](int64_t size, int64_t wanted) {
    return size >= 0 && (wanted == -1 || wanted == size);
  };
  if (std::ranges::equal(sizes, expected, matches)) return;
  fail(ErrorKind::Value, argument, " must have shape ", shape_text(expected),
       std::ranges::count(expected, -1) > 0 ? " (-1 is any size)" : "", ", but has ", shape_text(sizes));
}

Shape without_axes(const Shape& sizes, const Axes& axes) {
  Shape kept;
  for (int axis = 0; axis < length(sizes); ++axis) {
    if (std::ranges::count(axes, axis) == 0) kept.push_back(sizes[axis]);
  }
  return kept;
}

}  // namespace fusewright
