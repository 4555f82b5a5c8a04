// The primitives that put values in memory: stores, outputs, and the host's own calls.
#include <algorithm>

#include "ir/address.h"
#include "ir/definition/binder.h"
#include "ir/definition/fusion.h"

namespace fusewright {
namespace {

// With `may_repeat`, a stride of 0 is allowed.
Shape checked_strides(const Shape& sizes, const Shape& strides, bool may_repeat) {
  Shape distinct = sizes;
  int64_t span = 1;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (strides[axis] < 0)
      fail(ErrorKind::Value, "strides must not be negative, but are ", shape_text(strides));
    if (may_repeat && strides[axis] == 0) distinct[axis] = std::min<int64_t>(sizes[axis], 1);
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

Value Fusion::opaque(int callee, const std::string& name, const Values& operands, const Values& numbers) {
  const Scope scope(*this, name);
  for (const Value& operand : operands) check_own(operand, "an operand");
  for (const Value& number : numbers) need_number(number, "a number");
  return record(Value::object(), [=](Binder& binder) {
    Opaque call{callee, name};
    // Plans and reports show it, on a line of their own.
    std::ranges::replace_if(call.name, [](char c) { return c < ' ' || c > '~'; }, '?');
    for (const Value& number : numbers) call.numbers.push_back(binder.number(number));
    std::vector<NodeId> nodes;
    nodes.reserve(operands.size());
    for (const Value& operand : operands) nodes.push_back(binder.node(operand));
    return binder.builder.opaque(std::move(call), nodes);
  });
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
                [=](Binder& binder) {
                  const NodeId node = binder.node(call);
                  if (!binder.builder[node].is<Opaque>())
                    fail(ErrorKind::Type, "the call must come from `opaque`");
                  return binder.builder.opaque_result(node, position, type, binder.sizes(sizes),
                                                      binder.integers(strides));
                });
}

Value Fusion::store(const Value& tensor, const std::optional<Values>& strides) {
  const Scope scope(*this, "store");
  check_numeric(tensor, "arg");
  if (strides) need_strides(*strides, tensor.rank);
  Value result = Value::tensor(tensor.dtype, tensor.rank);
  result.storage = Value::Storage::Own;
  return record(result, [=](Binder& binder) {
    const NodeId node = binder.node(tensor);
    if (!strides) return store_row_major(binder.builder, node);
    return binder.builder.store(node,
                                checked_strides(binder.shape(tensor), binder.integers(*strides), false));
  });
}

Value Fusion::kernel_boundary(const Value& tensor) {
  const Scope scope(*this, "segment_set");
  check_tensor(tensor, "arg");
  Value result = Value::tensor(tensor.dtype, tensor.rank);
  result.storage = Value::Storage::Own;
  return record(result, [=](Binder& binder) {
    const Shape sizes = binder.shape(tensor);
    const Store store{.strides = row_major_strides(sizes), .ends_kernel = true};
    return binder.builder.add({store, tensor.dtype, sizes, {binder.node(tensor)}});
  });
}

Value Fusion::with_strides(const Value& tensor, const Values& strides) {
  const Scope scope(*this, "with_strides");
  check_numeric(tensor, "arg");
  need_strides(strides, tensor.rank);
  return record(Value::tensor(tensor.dtype, tensor.rank), [=](Binder& binder) {
    const NodeId node = binder.node(tensor);
    const Shape wanted = binder.integers(strides);
    const Shape sizes = binder.shape(tensor);
    // A view may overlap itself, as sliding windows do; only a store must not.
    const auto address = address_of(binder.builder.graph(), node);
    if (address && same_layout(sizes, address->strides, wanted)) return node;
    return binder.builder.with_strides(node, checked_strides(sizes, wanted, true));
  });
}

void Fusion::store_into(const Value& input, const Value& tensor) {
  const Scope scope(*this, "store_into");
  check_tensor(input, "the input to overwrite");
  check_numeric(tensor, "the new value");
  if (input.storage != Value::Storage::Input) {
    reject(ErrorKind::Value, "the tensor to overwrite must be an input in device memory, but is ",
           input.input < 0 ? "computed" : "a host scalar");
  }
  check_same_type(tensor, input, "the new value");
  if (inputs_[input.input].written) {
    reject(ErrorKind::Value, "input ", input.input, " can be overwritten once, but already is");
  }
  record(Value::object(), [=](Binder& binder) {
    check_shape(binder.shape(tensor), binder.shape(input), text("the new value of input ", input.input));
    binder.builder.store_into(binder.node(input), binder.node(tensor));
    return BoundValue();
  });
  inputs_[input.input].written = true;
  writes_.emplace(input.input, tensor);
}

std::unique_ptr<Fusion> Fusion::returning_writes() const {
  std::unique_ptr<Fusion> copy(new Fusion(*this));
  copy->output_steps_.clear();  // a reference run leaves its inputs as they were
  for (const auto& [position, value] : writes_) copy->output(copy->store(value));
  return copy;
}

void Fusion::output(const Value& value, const std::optional<Values>& strides) {
  const Scope scope(*this, "add_output");
  check_own(value, "output");
  const Value placed = strides ? with_strides(value, *strides) : value;
  record(Value::object(), [=](Binder& binder) {
    if (strides) {
      binder.builder.output(binder.node(placed), binder.integers(*strides));
    } else {
      binder.builder.output(binder.node(placed));
    }
    return BoundValue();
  });
  ++output_count_;
}

void Fusion::output_view(const Value& tensor) {
  const Scope scope(*this, "add_output");
  check_tensor(tensor, "output");
  output(record(Value::tensor(tensor.dtype, tensor.rank), [=](Binder& binder) {
    const NodeId node = binder.node(tensor);
    return binder.writes_inputs() ? store_row_major(binder.builder, node) : node;
  }));
}

}  // namespace fusewright
