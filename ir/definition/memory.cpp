// Records and binds the primitives that put values in memory: stores, outputs, and calls back into the host.
#include <algorithm>

#include "ir/address.h"
#include "ir/definition/binder.h"
#include "ir/definition/fusion.h"

namespace fusewright {
namespace {

// Rejects strides under which elements overlap. `may_broadcast` allows strides of 0.
Shape checked_strides(const Shape& sizes, const Shape& strides, bool may_broadcast) {
  Shape distinct = sizes;
  int64_t span = 1;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (strides[axis] < 0)
      fail(ErrorKind::Value, "strides must not be negative, but are ", shape_text(strides));
    if (may_broadcast && strides[axis] == 0) distinct[axis] = std::min<int64_t>(sizes[axis], 1);
    span = checked_sum(span, checked_product(sizes[axis], strides[axis]));
  }
  if (may_overlap_itself(distinct, strides)) {
    fail(ErrorKind::Value, "strides must give each element of shape ", shape_text(sizes),
         " a place of its own, but are ", shape_text(strides));
  }
  return strides;
}

NodeId store_row_major(Builder& builder, NodeId node) {
  return builder.store(node, row_major_strides(builder.shape(node)));
}

}  // namespace

Value Fusion::opaque(int callee, const std::string& name, const Values& operands, const Values& numbers,
                     bool is_product) {
  const Scope scope(*this, name);
  for (const Value& operand : operands) check_own(operand, "an operand");
  for (const Value& number : numbers) need_number(number, "a number");
  return record(Value::object(), {Opcode::Opaque,
                                  concatenated(operands, {Value::none()}, numbers),
                                  {.position = callee, .text = name, .is_product = is_product}});
}

BoundValue Binder::bind_opaque(const Primitive& p) {
  Opaque call{
      .callee = *p.attributes.position, .name = p.attributes.text, .is_product = p.attributes.is_product};
  // Plans and reports print the name, and must keep it on one line.
  std::ranges::replace_if(call.name, [](char c) { return c < ' ' || c > '~'; }, '?');
  std::vector<NodeId> nodes;
  while (!p[length(nodes)].is_none()) nodes.push_back(node(p[length(nodes)]));
  for (int k = 0; k < length(nodes); ++k) {
    Shape strides = bound(p[k]).strides;
    if (strides.empty()) continue;
    call.strides.resize(nodes.size());
    call.strides[k] = std::move(strides);
  }
  for (const Value& scalar : p.operands_from(length(nodes) + 1)) call.numbers.push_back(number(scalar));
  return builder.opaque(std::move(call), nodes);
}

Value Fusion::opaque_result(const Value& call, int position, DType type, const Values& sizes,
                            const Values& strides) {
  const Scope scope(*this, "opaque_result");
  check_own(call, "the call");
  need_integers(sizes, "a size");
  need_strides(strides, length(sizes));
  if (position < 0) reject(ErrorKind::Index, "the position must be 0 or more, but is ", position);
  if (type == DType::Object && !sizes.empty()) reject(ErrorKind::Value, "an object must have no sizes");
  return record(type == DType::Object ? Value::object() : Value::tensor(type, length(sizes)),
                {Opcode::OpaqueResult, concatenated({call}, sizes, strides), {.position = position}});
}

BoundValue Binder::bind_opaque_result(const Primitive& p) {
  const NodeId call = node(p[0]);
  if (!builder[call].is<Opaque>()) fail(ErrorKind::Type, "the call must come from `opaque`");
  return builder.opaque_result(call, *p.attributes.position, p.dtype, sizes(p.operands_from(1).first(p.rank)),
                               integers(p.operands_from(1 + p.rank)));
}

Value Fusion::store(const Value& tensor, const std::optional<Values>& strides) {
  const Scope scope(*this, "store");
  check_numeric(tensor, "arg");
  if (strides) need_strides(*strides, tensor.rank);
  Value result = Value::tensor(tensor.dtype, tensor.rank);
  result.storage = Value::Storage::Own;
  return record(result, {Opcode::Store, concatenated({tensor}, strides.value_or(Values{}))});
}

BoundValue Binder::bind_store(const Primitive& p) {
  const Shape strides = integers(p.operands_from(1));
  if (strides.empty()) return store_row_major(builder, node(p[0]));
  return builder.store(node(p[0]), checked_strides(shape(p[0]), strides, false));
}

Value Fusion::kernel_boundary(const Value& tensor) {
  const Scope scope(*this, "segment_set");
  check_tensor(tensor, "arg");
  Value result = Value::tensor(tensor.dtype, tensor.rank);
  result.storage = Value::Storage::Own;
  return record(result, {Opcode::KernelBoundary, {tensor}});
}

BoundValue Binder::bind_kernel_boundary(const Primitive& p) {
  const Shape own = shape(p[0]);
  return builder.add(
      {Store{.strides = row_major_strides(own), .ends_kernel = true}, p.dtype, own, {node(p[0])}});
}

Value Fusion::with_strides(const Value& tensor, const Values& strides) {
  const Scope scope(*this, "with_strides");
  check_numeric(tensor, "arg");
  need_strides(strides, tensor.rank);
  return record(Value::tensor(tensor.dtype, tensor.rank),
                {Opcode::WithStrides, concatenated({tensor}, strides)});
}

BoundValue Binder::bind_with_strides(const Primitive& p) {
  const NodeId value = node(p[0]);
  const Shape strides = integers(p.operands_from(1));
  const Shape own = shape(p[0]);
  // An existing view may overlap itself, as sliding windows do. Only a new store must not.
  const auto address = address_of(builder.graph(), value);
  const bool is_placed = address && same_layout(own, address->strides, strides);
  BoundValue placed = is_placed ? value : builder.with_strides(value, checked_strides(own, strides, true));
  placed.strides = strides;
  return placed;
}

void Fusion::store_into(const Value& input, const Value& tensor) {
  const Scope scope(*this, "store_into");
  check_tensor(input, "the input to overwrite");
  check_numeric(tensor, "the new value");
  if (input.storage != Value::Storage::Input) {
    reject(ErrorKind::Value, "the tensor to overwrite must be an input in device memory, but is ",
           input.input < 0 ? "computed" : "a host scalar");
  }
  check_dtype(tensor, input.dtype, "the new value");
  if (inputs_[input.input].written) {
    reject(ErrorKind::Value, "input ", input.input, " can be overwritten once, but already is");
  }
  record(Value::object(), {Opcode::StoreInto, {input, tensor}});
  inputs_[input.input].written = true;
  writes_.emplace(input.input, tensor);
}

BoundValue Binder::bind_store_into(const Primitive& p) {
  check_shape(shape(p[1]), shape(p[0]), text("the new value of input ", p[0].input));
  builder.store_into(node(p[0]), node(p[1]));
  return {};
}

Fusion Fusion::returning_writes() const {
  Fusion result = *this;
  result.aliasing_outputs_.clear();  // this is for reference runs, which leave their inputs unchanged
  for (const auto& [position, value] : writes_) result.output(result.store(value));
  return result;
}

Fusion Fusion::on_buffers() const {
  Fusion result = *this;
  result.aliasing_outputs_.clear();
  result.output_count_ = 0;
  for (InputDeclaration& input : result.inputs_) {
    if (!input.sets_shape) input.kind = InputDeclaration::Kind::Tensor;
  }
  for (int id = 0; id < primitive_count(); ++id) {
    if (primitives_[id].opcode != Opcode::Output) continue;
    Value value = primitives_[id][0];
    // A store that only places the output would now be a second copy.
    if (!value.is_literal() && primitives_[value.id].opcode == Opcode::Store)
      value = primitives_[value.id][0];
    const Value buffer = result.tensor_input(value.dtype, Shape(value.rank, -1));
    result.store_into(buffer, value);
    Primitive& replaced = result.primitives_[id];  // by one that does nothing, so that ids stay
    replaced = {.opcode = Opcode::Constant, .operands = {0}, .foldable = true, .label = replaced.label};
  }
  return result;
}

void Fusion::output(const Value& value, const std::optional<Values>& strides) {
  const Scope scope(*this, "add_output");
  check_own(value, "output");
  const Value placed = strides ? with_strides(value, *strides) : value;
  record(Value::object(), {Opcode::Output, concatenated({placed}, strides.value_or(Values{}))});
  ++output_count_;
}

BoundValue Binder::bind_output(const Primitive& p) {
  if (p.operands.size() == 1) {
    builder.output(node(p[0]));
  } else {
    builder.output(node(p[0]), integers(p.operands_from(1)));
  }
  return {};
}

void Fusion::output_view(const Value& tensor) {
  const Scope scope(*this, "add_output");
  check_tensor(tensor, "output");
  output(record(Value::tensor(tensor.dtype, tensor.rank), {Opcode::OutputView, {tensor}}));
}

BoundValue Binder::bind_output_view(const Primitive& p) {
  return writes_inputs_ ? store_row_major(builder, node(p[0])) : node(p[0]);
}

}  // namespace fusewright
