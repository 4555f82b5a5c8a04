#include "runtime/cpu/builder.h"

#include "ir/support/error.h"

namespace fusewright::cpu {
namespace {

// In shorter rows it is quicker to broadcast an operand than to take one number for each row.
constexpr int64_t kMinRow = 32;

DimSet dims_of(const std::vector<Register>& operands) {
  DimSet dims = 0;
  for (const Register& operand : operands) dims |= operand.dims;
  return dims;
}

}  // namespace

RoutineBuilder::RoutineBuilder(Blocking blocking) : routine_{std::move(blocking)} {
  for (const DimSet dims : routine_.blocking.loops) looped_ |= dims;
  routine_.loops.emplace_back();
  current = &scopes_.emplace_back();
}

Scope& RoutineBuilder::scope_of(DimSet dims) const {
  Scope* scope = current;
  ensure((dims & looped_ & ~scope->dims) == 0, "a value varies along a loop that it is not in");
  while (scope->outer != nullptr && (dims & looped_ & ~scope->outer->dims) == 0) scope = scope->outer;
  return *scope;
}

void RoutineBuilder::open_loops_over(DimSet dims) {
  while ((dims & looped_ & ~current->dims) != 0) {
    const DimSet own = routine_.blocking.loops.at(current->depth);
    current = &scopes_.emplace_back(
        Scope{current, length(routine_.loops), current->depth + 1, current->dims | own});
    routine_.loops.push_back({.dims = own});
  }
}

void RoutineBuilder::close_loop() {
  loop_of(*current->outer).body.push_back({.kind = Operation::Kind::Loop, .loop = current->loop});
  current = current->outer;
}

Register RoutineBuilder::new_register(DimSet dims, DType type, int width) {
  return {routine_.registers++, dims, type, width > 0 ? width : size_of(type)};
}

Register RoutineBuilder::add(Operation operation) {
  std::vector<Operation>& body = loop_of(scope_of(operation.dims())).body;
  return body.emplace_back(std::move(operation)).result;
}

template <class Make>
Register RoutineBuilder::shared(Sharing what, int64_t detail, const std::vector<Register>& operands,
                                DimSet dims, const Make& make) {
  // One register may be seen in several types.
  std::array<int64_t, 6> key = {static_cast<int64_t>(what), detail, dims};
  for (int k = 0; k < length(operands); ++k)
    key[3 + k] = int64_t{operands[k].id} << 8 | static_cast<int>(operands[k].type);
  Register& known = scope_of(dims).shared[key];
  if (known.id == 0) known = make();
  return known;
}

Register RoutineBuilder::constant(Scalar value, DType type) {
  const auto bits = static_cast<int64_t>(is_complex(type) ? 0 : value.bits(type));
  return shared(Sharing::Constant, bits, {{.type = type}}, 0, [&] {
    return add({.result = new_register(0, type), .primitive = cpu::constant(value, type)});
  });
}

Register RoutineBuilder::coordinate(int dim) {
  return shared(Sharing::Coordinate, 0, {}, dim_bit(dim), [&] {
    return add({.result = new_register(dim_bit(dim), DType::Int64),
                .inner = dim_bit(dim),
                .primitive = coordinates()});
  });
}

Register RoutineBuilder::broadcast(const Register& value, DimSet dims) {
  if (value.dims == dims) return value;
  return shared(Sharing::Broadcast, 0, {value}, dims, [&] {
    return add({.kind = Operation::Kind::Broadcast,
                .result = new_register(dims, value.type),
                .operands = {value},
                .inner = dims,
                .mover = loader(value.type)});
  });
}

Operation RoutineBuilder::elementwise(Primitive primitive, DType type, const std::vector<Register>& operands,
                                      int cost) {
  const DimSet dims = dims_of(operands);
  Operation operation = {
      .result = new_register(dims, type), .inner = dims, .primitive = std::move(primitive), .cost = cost};
  for (int k = 0; k < length(operands); ++k) operation.operands[k] = broadcast(operands[k], dims);
  return operation;
}

Register RoutineBuilder::cast(const Register& value, DType type) {
  if (value.type == type) return value;
  if (const auto source = widened_from_.find(value.id);
      source != widened_from_.end() && source->second.type == type)
    return source->second;
  const Register result = shared(Sharing::Cast, static_cast<int>(type), {value}, value.dims, [&] {
    return add(elementwise(cpu::cast(value.type, type), type, {value}));
  });
  if (is_narrow_float(value.type)) widened_from_[result.id] = value;
  return result;
}

Register RoutineBuilder::normalized(const Register& bytes) {
  return cast({bytes.id, bytes.dims, DType::UInt8, 1}, DType::Bool);
}

Register RoutineBuilder::map(Op op, std::vector<Register> operands) {
  if (op == Op::Copy) return operands[0];
  return shared(Sharing::Map, static_cast<int>(op), operands, dims_of(operands),
                [&] { return new_map(op, operands); });
}

Register RoutineBuilder::new_map(Op op, std::vector<Register> operands) {
  const DType type = operands.back().type;
  const int cost = info(op).instructions;
  if (op == Op::BitNot && type == DType::Bool) return map(Op::Eq, {operands[0], constant({}, type)});
  if (is_integer(type) && size_of(type) <= 4 && (op == Op::Div || op == Op::FloorDiv))
    return quotient(op, operands[0], operands[1]);
  if (op == Op::Sigmoid) return sigmoid(operands[0]);
  if (std::optional<Operation> operation = map_per_row(op, operands)) return add(*std::move(operation));
  Primitive primitive = arithmetic(op, type);
  if (!primitive) primitive = vector_function(op, type);
  if (primitive && (op == Op::Log || op == Op::Log2 || op == Op::Log10))
    return logarithm(std::move(primitive), operands[0], cost);
  if (primitive) return add(elementwise(std::move(primitive), result_type(op, type), operands, cost));
  for (Register& operand : operands) operand = cast(operand, DType::Float64);
  return cast(add(elementwise(scalar_function(op, type), DType::Float64, operands, 8 * cost)), type);
}

// For an operand that is constant along the fastest dimensions, as a number or a row's sum is.
std::optional<Operation> RoutineBuilder::map_per_row(Op op, const std::vector<Register>& operands) {
  if (operands.size() != 2 || !is_floating(operands[0].type)) return std::nullopt;
  const DimSet dims = dims_of(operands);
  for (const int k : {1, 0}) {
    const DimSet rows = operands[k].dims;
    const DimSet along = dims & ~rows;
    const bool is_inside = rows == 0 || along < (rows & -rows);
    if (along == 0 || !is_inside || (rows != 0 && routine_.blocking.block_points(along) < kMinRow)) continue;
    Primitive primitive = arithmetic(op, operands[0].type, k == 0 ? PerRow::First : PerRow::Second);
    if (!primitive) break;
    Operation operation = {.result = new_register(dims, operands[0].type),
                           .outer = rows,
                           .inner = along,
                           .primitive = std::move(primitive),
                           .cost = info(op).instructions};
    operation.operands[k] = operands[k];
    operation.operands[1 - k] = broadcast(operands[1 - k], dims);
    return operation;
  }
  return std::nullopt;
}

// libmvec takes zeros one at a time, and they are common here, as in an entropy. So it gets ones in their
// place.
Register RoutineBuilder::logarithm(Primitive function, const Register& x, int cost) {
  const Register is_zero = map(Op::Eq, {x, constant({}, x.type)});
  const Register nonzero = map(Op::Where, {is_zero, constant(Scalar::real(1), x.type), x});
  const Register result = add(elementwise(std::move(function), x.type, {nonzero}, cost));
  return map(Op::Where, {is_zero, constant(lowest(x.type), x.type), result});
}

// Only floats are divided in vectors. One with enough bits never rounds a quotient to a whole number.
Register RoutineBuilder::quotient(Op op, const Register& a, const Register& b) {
  const DType real = size_of(a.type) < 2 ? DType::Float32 : DType::Float64;
  Register exact = map(Op::Div, {cast(a, real), cast(b, real)});
  if (op == Op::FloorDiv) exact = map(Op::Floor, {exact});
  // The least int32 over -1 must wrap, where a cast would saturate.
  const Register whole = cast(cast(exact, a.type == DType::Int32 ? DType::Int64 : DType::Int32), a.type);
  const Register zero = constant({}, a.type);
  return map(Op::Where, {map(Op::Eq, {b, zero}), zero, whole});
}

// From exp(-|x|), which cannot overflow.
Register RoutineBuilder::sigmoid(const Register& x) {
  const Register one = constant(Scalar::real(1), x.type);
  const Register small = map(Op::Exp, {map(Op::Neg, {map(Op::Abs, {x})})});
  return map(Op::Div, {map(Op::Where, {map(Op::Signbit, {x}), small, one}), map(Op::Add, {small, one})});
}

}  // namespace fusewright::cpu
