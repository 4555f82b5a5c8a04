// The primitives that make and compute values.
#include <algorithm>

#include "ir/definition/binder.h"
#include "ir/definition/constant_folding.h"
#include "ir/definition/fusion.h"

namespace fusewright {
namespace {

DType type_of_operand(Op op, size_t position, DType type) {
  return op == Op::Where && position == 0 ? DType::Bool : type;
}

std::optional<BoundValue> folded(const Binder& binder, Op op, DType type, const Values& operands) {
  std::vector<Scalar> numbers;
  bool from_sizes = false;
  for (const Value& operand : operands) {
    const BoundValue known = binder.bound(operand);
    if (!known.number) return std::nullopt;
    numbers.push_back(known.number->converted(type_of_operand(op, numbers.size(), type)));
    from_sizes = from_sizes || known.from_sizes;
  }
  return BoundValue(fold(op, type, numbers), from_sizes);
}

BoundValue bind_map(Binder& binder, Op op, DType type, const Values& operands) {
  std::vector<NodeId> nodes;
  nodes.reserve(operands.size());
  for (const Value& operand : operands) {
    nodes.push_back(binder.node(operand, type_of_operand(op, nodes.size(), compute_type(type))));
  }
  return binder.builder.cast(binder.map(op, std::move(nodes)), result_type(op, type));
}

NodeId finish_reduction(Builder& builder, NodeId reduced, DType type, const Axes& dropped) {
  return builder.reshape(builder.cast(reduced, type), without_axes(builder.shape(reduced), dropped));
}

void check_has_elements(const Shape& sizes, const Axes& axes) {
  for (const int axis : axes) {
    if (sizes[axis] > 0) continue;
    fail(ErrorKind::Value, "axis ", axis, " must have an element to choose, but the shape is ",
         shape_text(sizes));
  }
}

}  // namespace

Value Fusion::constant(const Value& number, DType type) {
  const Scope scope(*this, "define_scalar");
  check_scalar(number, "value");
  check_element_type(type);
  if (!number.constant) reject(ErrorKind::Type, "value must be a constant, but is computed");
  const Scalar value = number.constant->converted(compute_type(type));
  if (!is_narrow_float(type)) return record({value, type}, [=](Binder&) { return BoundValue(value, false); });
  return record({Value::Kind::Scalar, type, 0},
                [=](Binder& binder) { return binder.builder.constant(value, type); });
}

Value Fusion::size(const Value& tensor, int axis) {
  const Scope scope(*this, "size");
  check_tensor(tensor, "arg");
  axis = checked_axis(axis, tensor.rank);
  Value result(Value::Kind::Scalar, DType::Int64, 0);
  result.foldable = true;
  return record(result, [=](Binder& binder) {
    return BoundValue(Scalar::integer(binder.builder[binder.node(tensor)].shape[axis]), true);
  });
}

Values Fusion::sizes(const Value& tensor) {
  const Scope scope(*this, "shape");
  check_tensor(tensor, "arg");
  Values result;
  result.reserve(tensor.rank);
  for (int axis = 0; axis < tensor.rank; ++axis) result.push_back(size(tensor, axis));
  return result;
}

void Fusion::expect_sizes(const Value& tensor, const Values& sizes, std::string_view argument) {
  const Scope scope(*this, "expect_sizes");
  check_tensor(tensor, argument);
  need_integers(sizes, "a size");
  if (tensor.rank != length(sizes)) {
    reject(ErrorKind::Value, argument, " must have rank ", sizes.size(), ", but has rank ", tensor.rank);
  }
  record(Value::object(), [=, name = std::string(argument)](Binder& binder) {
    check_shape(binder.shape(tensor), binder.integers(sizes), name);
    return BoundValue();
  });
}

Value Fusion::full(const Values& sizes, const Value& fill, DType type) {
  const Scope scope(*this, "full");
  need_integers(sizes, "a size");
  check_numeric(fill, "fill_value");
  check_element_type(type);
  return record(Value::tensor(type, length(sizes)), [=](Binder& binder) {
    return binder.broadcast(binder.node(fill, type), binder.sizes(sizes), "fill_value");
  });
}

Value Fusion::iota(const Value& count) {
  const Scope scope(*this, "iota");
  need_integers({count}, "length");
  return record(Value::tensor(DType::Int64, 1),
                [=](Binder& binder) { return binder.builder.iota(binder.sizes({count})[0]); });
}

Value Fusion::random(const Value& seed, const Value& stream, const Values& sizes) {
  const Scope scope(*this, "random");
  need_integers(sizes, "a size");
  for (const Value& word : {seed, stream}) {
    check_numeric(word, "the seed or stream");
    if (word.dtype == DType::Int64 && word.rank == 0) continue;
    reject(ErrorKind::Type, "the seed and stream must be int64 of rank 0, but one is ", name_of(word.dtype),
           " of rank ", word.rank);
  }
  return record(Value::tensor(DType::Int32, length(sizes)), [=](Binder& binder) {
    const NodeId key = binder.node(seed);
    return binder.builder.random(key, binder.node(stream), binder.sizes(sizes));
  });
}

DType Fusion::operand_type(Op op, const Values& operands) const {
  const std::span<const Value> typed = std::span(operands).subspan(op == Op::Where ? 1 : 0);
  const auto named = std::ranges::find(typed, false, &Value::is_literal);
  const Value& model = named != typed.end() ? *named : *std::ranges::max_element(typed, {}, &Value::dtype);
  for (const Value& operand : typed) {
    const bool adapts = operand.is_literal() && (is_floating(model.dtype) || !is_floating(operand.dtype));
    if (!adapts) check_same_type(operand, model, "every operand");
  }
  if (op == Op::Where && operands[0].dtype != DType::Bool) {
    reject(ErrorKind::Type, "the condition must have dtype bool, but has ", name_of(operands[0].dtype));
  }
  if (accepts(op, compute_type(model.dtype))) return model.dtype;
  std::string_view expected = "integers";
  if (info(op).rule == TypeRule::Number) expected = "integers or floats";
  if (info(op).rule == TypeRule::Floating) expected = "floats";
  if (info(op).rule == TypeRule::Bits) expected = "integers or bools";
  reject(ErrorKind::Type, "the operands must be ", expected, ", but have dtype ", name_of(model.dtype));
}

Value Fusion::map(Op op, const Values& operands) {
  const Scope scope(*this, info(op).name);
  if (length(operands) != info(op).arity) {
    reject(ErrorKind::Value, "expected ", info(op).arity, " operands, but got ", operands.size());
  }
  for (size_t k = 0; k < operands.size(); ++k) check_numeric(operands[k], text("operand ", k));
  const DType type = operand_type(op, operands);
  Value result(Value::Kind::Scalar, result_type(op, type), 0);
  result.foldable = can_fold(op) && !is_narrow_float(type);
  for (const Value& operand : operands) {
    if (!operand.is_scalar()) result.kind = Value::Kind::Tensor;
    result.rank = std::max(result.rank, operand.rank);
    result.foldable = result.foldable && operand.foldable;
  }
  const auto action = [=, foldable = result.foldable](Binder& binder) {
    const std::optional<BoundValue> known = foldable ? folded(binder, op, type, operands) : std::nullopt;
    return known ? *known : bind_map(binder, op, type, operands);
  };
  return record(result, action, operands);
}

Value Fusion::cast(const Value& value, DType type) {
  const Scope scope(*this, "cast");
  check_numeric(value, "arg");
  check_element_type(type);
  if (value.constant) return constant(value, type);
  if (value.dtype == type) return value;
  Value result(value.kind, type, value.rank);
  result.foldable = value.foldable && !is_narrow_float(type);
  const auto action = [=, foldable = result.foldable](Binder& binder) -> BoundValue {
    const BoundValue known = binder.bound(value);
    if (foldable && known.number) return {known.number->converted(type), known.from_sizes};
    return binder.node(value, type);
  };
  return record(result, action, {value});
}

Value Fusion::reinterpret(const Value& value, DType type) {
  const Scope scope(*this, "reinterpret");
  check_numeric(value, "arg");
  if (size_of(type) != size_of(value.dtype) || (size_of(type) < 4 && type != value.dtype)) {
    reject(ErrorKind::Type, "expected int32 with float32, or int64 with float64, but got ",
           name_of(value.dtype), " with ", name_of(type));
  }
  return record({value.kind, type, value.rank},
                [=](Binder& binder) { return binder.builder.reinterpret(binder.node(value), type); });
}

Value Fusion::reduce(Reducer reducer, const Value& tensor, const Axes& axes, bool keep_axes) {
  const Scope scope(*this, name_of(reducer));
  check_tensor(tensor, "arg");
  if (has_two_results(reducer)) reject(ErrorKind::Value, "this reducer has two results: use reduce_pair");
  const Axes reduced = checked_axes(axes, tensor.rank);
  const Axes dropped = keep_axes ? Axes{} : reduced;
  return record(Value::tensor(tensor.dtype, tensor.rank - length(dropped)), [=](Binder& binder) {
    const NodeId wide = binder.node(tensor, compute_type(tensor.dtype));
    return finish_reduction(binder.builder, binder.builder.reduce(reducer, wide, reduced), tensor.dtype,
                            dropped);
  });
}

std::pair<Value, Value> Fusion::reduce_pair(Reducer reducer, const Value& tensor, const Axes& axes,
                                            bool keep_axes) {
  const Scope scope(*this, name_of(reducer));
  check_tensor(tensor, "arg");
  if (!has_two_results(reducer)) reject(ErrorKind::Value, "this reducer has one result: use reduce");
  const bool finds_position = reducer == Reducer::ArgMin || reducer == Reducer::ArgMax;
  if (!finds_position && !is_floating(tensor.dtype)) {
    reject(ErrorKind::Type, "arg must be floating, but has dtype ", name_of(tensor.dtype));
  }
  const Axes reduced = checked_axes(axes, tensor.rank);
  const Axes dropped = keep_axes ? Axes{} : reduced;
  // The builder shares the reduction between the two steps.
  const auto result = [&](bool is_second, DType type) {
    return record(Value::tensor(type, tensor.rank - length(dropped)), [=](Binder& binder) {
      if (finds_position) check_has_elements(binder.shape(tensor), reduced);
      const NodeId wide = binder.node(tensor, compute_type(tensor.dtype));
      const auto [first, second] = binder.builder.reduce_pair(reducer, wide, reduced);
      return finish_reduction(binder.builder, is_second ? second : first, type, dropped);
    });
  };
  return {result(false, tensor.dtype), result(true, finds_position ? DType::Int64 : tensor.dtype)};
}

Value Fusion::scan(Op combine, const Value& tensor, int axis) {
  const Scope scope(*this, "scan");
  check_tensor(tensor, "arg");
  if (combine != Op::Add && combine != Op::Mul && combine != Op::Min && combine != Op::Max &&
      combine != Op::LogAddExp) {
    reject(ErrorKind::Value, "combine must be add, mul, min, max or logaddexp, but is ", info(combine).name);
  }
  const DType type = operand_type(combine, {tensor});
  const Axes scanned = checked_axes({axis}, tensor.rank);
  return record(Value::tensor(type, tensor.rank), [=](Binder& binder) {
    if (scanned.empty()) return binder.node(tensor);
    const NodeId wide = binder.node(tensor, compute_type(type));
    return binder.builder.cast(binder.builder.scan(combine, wide, scanned[0]), type);
  });
}

}  // namespace fusewright
