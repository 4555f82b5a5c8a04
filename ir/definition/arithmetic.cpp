// Records and binds constants, generated tensors, elementwise operations, reductions and scans.
#include <algorithm>

#include "ir/definition/binder.h"
#include "ir/definition/constant_folding.h"
#include "ir/definition/fusion.h"
#include "ir/passes/complex_math.h"

namespace fusewright {
namespace {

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
  const Value literal(number.constant->converted(compute_type(type)), compute_type(type));
  return record(can_fold(type) ? literal : Value(Value::Kind::Scalar, type, 0),
                {Opcode::Constant, {literal}});
}

BoundValue Binder::bind_constant(const Primitive& p) {
  return p.foldable ? bound(p[0]) : builder.constant(number(p[0]), p.dtype);
}

Value Fusion::size(const Value& tensor, int axis) {
  const Scope scope(*this, "size");
  check_tensor(tensor, "arg");
  axis = checked_axis(axis, tensor.rank);
  Value result(Value::Kind::Scalar, DType::Int64, 0);
  result.foldable = true;
  return record(result, {Opcode::Size, {tensor}, {.axes = {axis}}});
}

BoundValue Binder::bind_size(const Primitive& p) {
  return {Scalar::integer(builder[node(p[0])].shape[p.axis()]), true};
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
  record(Value::object(),
         {Opcode::ExpectSizes, concatenated({tensor}, sizes), {.text = std::string(argument)}});
}

BoundValue Binder::bind_expect_sizes(const Primitive& p) {
  check_shape(shape(p[0]), integers(p.operands_from(1)), p.attributes.text);
  return {};
}

Value Fusion::full(const Values& sizes, const Value& fill, DType type) {
  const Scope scope(*this, "full");
  need_integers(sizes, "a size");
  check_numeric(fill, "fill_value");
  check_element_type(type);
  if (!is_complex(type) && type != DType::Bool) check_real(fill, "fill_value");
  return record(Value::tensor(type, length(sizes)), {Opcode::Full, concatenated({fill}, sizes)});
}

BoundValue Binder::bind_full(const Primitive& p) {
  return broadcast(node(p[0], p.dtype), sizes(p.operands_from(1)), "fill_value");
}

Value Fusion::iota(const Value& count) {
  const Scope scope(*this, "iota");
  need_integers({count}, "length");
  return record(Value::tensor(DType::Int64, 1), {Opcode::Iota, {count}});
}

BoundValue Binder::bind_iota(const Primitive& p) { return builder.iota(sizes(p.operands)[0]); }

Value Fusion::random(const Value& seed, const Value& stream, const Values& sizes) {
  const Scope scope(*this, "random");
  need_integers(sizes, "a size");
  for (const Value& scalar : {seed, stream}) {
    check_numeric(scalar, "the seed or stream");
    if (scalar.dtype == DType::Int64 && scalar.rank == 0) continue;
    reject(ErrorKind::Type, "the seed and stream must be int64 of rank 0, but one is ", name_of(scalar.dtype),
           " of rank ", scalar.rank);
  }
  return record(Value::tensor(DType::Int32, length(sizes)),
                {Opcode::Random, concatenated({seed, stream}, sizes)});
}

BoundValue Binder::bind_random(const Primitive& p) {
  const NodeId seed = node(p[0]);
  return builder.random(seed, node(p[1]), sizes(p.operands_from(2)));
}

DType Fusion::operand_type(Op op, const Values& operands) const {
  const std::span<const Value> typed = std::span(operands).subspan(op == Op::Where ? 1 : 0);
  const auto named = std::ranges::find(typed, false, &Value::is_literal);
  const auto width = [](const Value& v) { return std::pair(info(v.dtype).category, info(v.dtype).bits); };
  const Value& model = named != typed.end() ? *named : *std::ranges::max_element(typed, {}, width);
  for (const Value& operand : typed) {
    const bool adapts = operand.is_literal() && (is_inexact(model.dtype) || !is_floating(operand.dtype));
    if (!adapts) check_dtype(operand, model.dtype, "every operand");
  }
  if (op == Op::Where) check_dtype(operands[0], DType::Bool, "the condition");
  if (is_complex(model.dtype) && !formula::has_complex_formula(op))
    reject(ErrorKind::Type, "the operands must be real, but have dtype ", name_of(model.dtype));
  if (accepts(op, compute_type(model.dtype))) return model.dtype;
  std::string_view expected = "integers";
  if (info(op).rule == TypeRule::Number) expected = "integers or floats";
  if (info(op).rule == TypeRule::Floating || info(op).rule == TypeRule::Parts) expected = "floats";
  if (info(op).rule == TypeRule::Complex) expected = "complex";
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
  result.foldable = can_fold(op) && can_fold(type);
  for (const Value& operand : operands) {
    if (!operand.is_scalar()) result.kind = Value::Kind::Tensor;
    result.rank = std::max(result.rank, operand.rank);
    result.foldable = result.foldable && operand.foldable;
  }
  Primitive primitive{Opcode::Map, operands, {.op = op}};
  // Literals take the type of the other operands.
  for (int k = op == Op::Where ? 1 : 0; k < length(operands); ++k) primitive.operands[k].dtype = type;
  return record(result, std::move(primitive));
}

BoundValue Binder::bind_map(const Primitive& p) {
  const Op op = *p.attributes.op;
  const DType type = p.operands.back().dtype;
  if (p.foldable &&
      std::ranges::all_of(p.operands, [&](const Value& x) { return bound(x).number.has_value(); })) {
    std::vector<Scalar> numbers;
    for (const Value& operand : p.operands) numbers.push_back(number(operand).converted(operand.dtype));
    return {fold(op, type, numbers),
            std::ranges::any_of(p.operands, [&](const Value& x) { return bound(x).from_sizes; })};
  }
  std::vector<NodeId> nodes;
  nodes.reserve(p.operands.size());
  for (const Value& operand : p.operands) nodes.push_back(node(operand, compute_type(operand.dtype)));
  return builder.cast(map(op, std::move(nodes)), p.dtype);
}

Value Fusion::cast(const Value& value, DType type) {
  const Scope scope(*this, "cast");
  check_numeric(value, "arg");
  check_element_type(type);
  if (value.constant) return constant(value, type);
  if (value.dtype == type) return value;
  if (!is_complex(type) && type != DType::Bool) check_real(value, "arg");
  Value result(value.kind, type, value.rank);
  result.foldable = value.foldable && can_fold(type);
  return record(result, {Opcode::Cast, {value}});
}

BoundValue Binder::bind_cast(const Primitive& p) {
  const BoundValue known = bound(p[0]);
  if (p.foldable && known.number) return {known.number->converted(p.dtype), known.from_sizes};
  return node(p[0], p.dtype);
}

Value Fusion::reinterpret(const Value& value, DType type) {
  const Scope scope(*this, "reinterpret");
  check_numeric(value, "arg");
  const bool is_plain = !is_encoded(type) && !is_encoded(value.dtype);
  const bool are_words = is_plain && size_of(type) == size_of(value.dtype) && size_of(type) >= 4;
  if (!are_words && storage_type(type) != storage_type(value.dtype)) {
    reject(ErrorKind::Type,
           "expected int32 with float32, int64 with float64, or types that are stored alike, but got ",
           name_of(value.dtype), " with ", name_of(type));
  }
  return record({value.kind, type, value.rank}, {Opcode::Reinterpret, {value}});
}

BoundValue Binder::bind_reinterpret(const Primitive& p) { return builder.reinterpret(node(p[0]), p.dtype); }

Value Fusion::reduce(Reducer reducer, const Value& tensor, const Axes& axes, bool keep_axes) {
  const Scope scope(*this, combiner_of(reducer).name);
  check_tensor(tensor, "arg");
  if (combiner_of(reducer).is_online())
    reject(ErrorKind::Value, "this reducer has two results: use reduce_pair");
  if (reducer == Reducer::Min || reducer == Reducer::Max) check_real(tensor, "arg");
  const Axes reduced = checked_axes(axes, tensor.rank);
  return record(Value::tensor(tensor.dtype, tensor.rank - (keep_axes ? 0 : length(reduced))),
                {Opcode::Reduce, {tensor}, {.reducer = reducer, .axes = reduced, .keep_axes = keep_axes}});
}

std::pair<Value, Value> Fusion::reduce_pair(Reducer reducer, const Value& tensor, const Axes& axes,
                                            bool keep_axes) {
  const Combiner& combiner = combiner_of(reducer);
  const Scope scope(*this, combiner.name);
  check_tensor(tensor, "arg");
  if (!combiner.is_online()) reject(ErrorKind::Value, "this reducer has one result: use reduce");
  check_real(tensor, "arg");
  if (combiner.operands != 1) reject(ErrorKind::Value, "this reducer takes more than one tensor");
  if (!combiner.finds_position && !is_floating(tensor.dtype)) {
    reject(ErrorKind::Type, "arg must be floating, but has dtype ", name_of(tensor.dtype));
  }
  const Axes reduced = checked_axes(axes, tensor.rank);
  // Each result is a primitive of its own. The builder's CSE makes them share one Reduce node.
  const auto result = [&](int position, DType type) {
    return record(Value::tensor(type, tensor.rank - (keep_axes ? 0 : length(reduced))),
                  {Opcode::Reduce,
                   {tensor},
                   {.reducer = reducer, .position = position, .axes = reduced, .keep_axes = keep_axes}});
  };
  return {result(0, tensor.dtype), result(1, combiner.second_type(tensor.dtype))};
}

BoundValue Binder::bind_reduce(const Primitive& p) {
  const Reducer reducer = *p.attributes.reducer;
  const Axes& axes = p.attributes.axes;
  if (combiner_of(reducer).finds_position) check_has_elements(shape(p[0]), axes);
  NodeId result = node(p[0], compute_type(p[0].dtype));
  if (combiner_of(reducer).is_online()) {
    const auto [first, second] = builder.reduce_pair({reducer, axes}, {result});
    result = p.attributes.position == 0 ? first : second;
  } else {
    result = builder.reduce(reducer, result, axes);
  }
  result = builder.cast(result, p.dtype);
  return p.attributes.keep_axes ? result : builder.reshape(result, without_axes(builder.shape(result), axes));
}

Value Fusion::scan(Op combine, const Value& tensor, int axis) {
  const Scope scope(*this, "scan");
  check_tensor(tensor, "arg");
  if (combine != Op::Add && combine != Op::Mul && combine != Op::Min && combine != Op::Max &&
      combine != Op::LogAddExp) {
    reject(ErrorKind::Value, "combine must be add, mul, min, max or logaddexp, but is ", info(combine).name);
  }
  const DType type = operand_type(combine, {tensor});
  return record(Value::tensor(type, tensor.rank),
                {Opcode::Scan, {tensor}, {.op = combine, .axes = checked_axes({axis}, tensor.rank)}});
}

BoundValue Binder::bind_scan(const Primitive& p) {
  if (p.rank == 0) return node(p[0]);
  return builder.cast(builder.scan(*p.attributes.op, node(p[0], compute_type(p.dtype)), p.axis()), p.dtype);
}

}  // namespace fusewright
