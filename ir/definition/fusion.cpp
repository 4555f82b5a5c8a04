// The parts of Fusion that all primitives share: recording, rollback, argument checks, inputs, equality and
// printing. The files beside this one each record and bind one family of primitives.
#include "ir/definition/fusion.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <tuple>

namespace fusewright {
namespace {

// docs/numerics-and-limits.md states these limits.
constexpr int kMaxRank = 64;               // as in NumPy
constexpr int kMaxPrimitives = 2'000'000;  // one operation of a user records a few

// Unlike an address, a serial number is not reused once its fusion is gone.
uint64_t next_serial() {
  static std::atomic<uint64_t> serial = 0;
  return ++serial;
}

std::string_view kind_text(const Value& value) {
  if (value.kind == Value::Kind::Object) return "an object";
  return value.is_scalar() ? "a scalar" : "a tensor";
}

}  // namespace

Fusion::Fusion() : serial_(next_serial()) {}

Fusion::Scope::Scope(Fusion& fusion, std::string_view name)
    : fusion_(fusion),
      primitives_(fusion.primitives_.size()),
      needed_(fusion.needed_.size()),
      trailing_(fusion.trailing_count_),
      scatters_(fusion.scatters_),
      exceptions_(std::uncaught_exceptions()) {
  if (fusion.depth_ == 0) fusion.labels_.emplace_back(fusion.label_.empty() ? name : fusion.label_);
  ++fusion.depth_;
}

Fusion::Scope::~Scope() {
  if (std::uncaught_exceptions() != exceptions_) roll_back();
  if (--fusion_.depth_ == 0 && fusion_.primitives_.size() == primitives_) fusion_.labels_.pop_back();
}

void Fusion::Scope::roll_back() {
  for (; fusion_.needed_.size() > needed_; fusion_.needed_.pop_back()) {
    fusion_.set_needed(fusion_.needed_.back(), false);
  }
  for (; fusion_.primitives_.size() > primitives_; fusion_.primitives_.pop_back()) {
    const Primitive& last = fusion_.primitives_.back();
    if (last.opcode == Opcode::Input)
      fusion_.inputs_.erase(fusion_.inputs_.begin() + *last.attributes.position);
  }
  for (; fusion_.trailing_count_ > trailing_; --fusion_.trailing_count_) fusion_.inputs_.pop_back();
  fusion_.scatters_ = scatters_;
}

Value Fusion::record(Value result, Primitive primitive) {
  if (result.rank > kMaxRank)
    reject(ErrorKind::Value, "a tensor may have at most ", kMaxRank, " axes, but this would have ",
           result.rank);
  if (primitive_count() >= kMaxPrimitives)
    reject(ErrorKind::Value, "a fusion may have at most ", kMaxPrimitives,
           " primitives; split it into several");
  primitive.dtype = result.dtype;
  primitive.foldable = result.foldable;
  primitive.rank = result.rank;
  primitive.label = length(labels_) - 1;
  result.id = primitive_count();
  result.fusion = serial_;
  primitives_.push_back(std::move(primitive));
  return result;
}

void Fusion::check_own(const Value& value, std::string_view argument) const {
  if (value.is_literal() ? value.constant.has_value() : value.fusion == serial_) return;
  reject(ErrorKind::Value, argument, " must belong to this fusion, but is ", kind_text(value),
         " of another fusion");
}

void Fusion::check_numeric(const Value& value, std::string_view argument) const {
  check_own(value, argument);
  if (value.kind != Value::Kind::Object) return;
  reject(ErrorKind::Type, argument, " must be a tensor or a scalar, but is an object");
}

void Fusion::check_tensor(const Value& value, std::string_view argument) const {
  check_own(value, argument);
  if (value.kind == Value::Kind::Tensor) return;
  reject(ErrorKind::Type, argument, " must be a tensor, but is ", kind_text(value));
}

void Fusion::check_scalar(const Value& value, std::string_view argument) const {
  check_own(value, argument);
  if (!value.is_scalar()) reject(ErrorKind::Type, argument, " must be a scalar, but is ", kind_text(value));
}

void Fusion::check_real(const Value& value, std::string_view argument) const {
  if (is_complex(value.dtype))
    reject(ErrorKind::Type, argument, " must be real, but has dtype ", name_of(value.dtype));
}

void Fusion::check_plain(const Value& value, std::string_view argument) const {
  if (is_encoded(compute_type(value.dtype)))
    reject(ErrorKind::Type, argument, " must be of another dtype than ", name_of(value.dtype));
}

void Fusion::check_element_type(DType type) const {
  if (type == DType::Object) reject(ErrorKind::Type, "dtype must be a type of numbers, but is object");
}

void Fusion::check_dtype(const Value& value, DType type, std::string_view argument) const {
  if (value.dtype == type) return;
  reject(ErrorKind::Type, argument, " must have dtype ", name_of(type), ", but has ", name_of(value.dtype));
}

int Fusion::checked_axis(int axis, int rank) const {
  if (rank == 0) reject(ErrorKind::Index, "axis ", axis, " is out of range: a tensor of rank 0 has no axes");
  if (axis < -rank || axis >= rank) {
    reject(ErrorKind::Index, "axis ", axis, " is out of range for rank ", rank, ": expected ", -rank, " to ",
           rank - 1);
  }
  return axis < 0 ? axis + rank : axis;
}

Axes Fusion::checked_axes(const Axes& axes, int rank) const {
  Axes result;
  for (const int given : axes) {
    if (rank == 0 && (given == 0 || given == -1)) continue;
    const int axis = checked_axis(given, rank);
    if (std::ranges::count(result, axis) > 0) {
      reject(ErrorKind::Value, "axes must be distinct, but [", join(axes), "] names axis ", axis, " twice");
    }
    result.push_back(axis);
  }
  return result;
}

void Fusion::set_needed(int id, bool needed) {
  Primitive& primitive = primitives_[id];
  primitive.needed = needed;
  if (primitive.opcode == Opcode::Input) inputs_[*primitive.attributes.position].sets_shape = needed;
}

void Fusion::need_number(const Value& scalar, std::string_view argument) {
  check_scalar(scalar, argument);
  if (!scalar.foldable) {
    reject(ErrorKind::Value, argument, " must be simple arithmetic on sizes, constants and scalar inputs, ",
           "but uses an operation or a type that only a kernel computes");
  }
  if (scalar.is_literal()) return;
  for (std::vector<int> pending = {scalar.id}; !pending.empty();) {
    const int id = pending.back();
    pending.pop_back();
    if (primitives_[id].needed) continue;
    needed_.push_back(id);
    set_needed(id, true);
    for (const Value& operand : primitives_[id].operands) {
      if (operand.foldable && !operand.is_literal()) pending.push_back(operand.id);
    }
  }
}

void Fusion::need_integers(const Values& scalars, std::string_view argument) {
  for (const Value& scalar : scalars) {
    need_number(scalar, argument);
    if (is_integer(scalar.dtype)) continue;
    reject(ErrorKind::Type, argument, " must be an integer, but has dtype ", name_of(scalar.dtype));
  }
}

void Fusion::need_strides(const Values& strides, int rank) {
  need_integers(strides, "a stride");
  if (length(strides) != rank)
    reject(ErrorKind::Value, "expected ", rank, " strides, but got ", strides.size());
}

Values Fusion::need_bounds(const std::optional<Value>& start, const std::optional<Value>& stop,
                           const Value& step) {
  if (start) need_integers({*start}, "the start");
  if (stop) need_integers({*stop}, "the end");
  need_integers({step}, "the step");
  return {start.value_or(Value::none()), stop.value_or(Value::none()), step};
}

Value Fusion::add_input(Value result, InputDeclaration declaration) {
  result.input = length(inputs_) - trailing_count_;
  result = record(result, {Opcode::Input, {}, {.position = result.input}});
  inputs_.insert(inputs_.begin() + result.input, std::move(declaration));
  return result;
}

Value Fusion::tensor_input(DType type, const Shape& sizes) {
  const Scope scope(*this, "define_tensor");
  check_element_type(type);
  if (std::ranges::any_of(sizes, [](int64_t size) { return size < -1; })) {
    reject(ErrorKind::Value, "each size must be -1 (any size) or more, but the shape is ", shape_text(sizes));
  }
  Value result = Value::tensor(type, length(sizes));
  result.storage = Value::Storage::Input;
  return add_input(result, {InputDeclaration::Kind::Tensor, type, sizes});
}

Value Fusion::host_tensor_input(DType type) {
  const Scope scope(*this, "define_tensor");
  check_element_type(type);
  check_real(Value::tensor(type, 0), "a host tensor");
  return add_input(Value::tensor(type, 0), {InputDeclaration::Kind::HostTensor, type});
}

Value Fusion::number_input(DType type) {
  const Scope scope(*this, "define_scalar");
  check_element_type(type);
  Value result(Value::Kind::Scalar, compute_type(type), 0);
  check_real(result, "a number");
  result.foldable = !is_encoded(result.dtype);
  return cast(add_input(result, {InputDeclaration::Kind::Number, result.dtype}), type);
}

Value Fusion::object_input() {
  const Scope scope(*this, "object_input");
  return add_input(Value::object(), {InputDeclaration::Kind::Object, DType::Object});
}

Value Fusion::trailing_input(DType type) {
  const Scope scope(*this, "define_scalar");
  check_element_type(type);
  inputs_.push_back({InputDeclaration::Kind::Number, compute_type(type)});
  const Primitive input{Opcode::TrailingInput, {}, {.position = trailing_count_++}};
  return cast(record({Value::Kind::Scalar, compute_type(type), 0}, input), type);
}

Fusion Fusion::reading_from_memory(int position) const {
  if (position < length(inputs_) - trailing_count_ || position >= length(inputs_)) {
    fail(ErrorKind::Index, "the position must be that of a trailing input, but is ", position);
  }
  Fusion result = *this;
  result.inputs_[position].kind = InputDeclaration::Kind::Tensor;
  return result;
}

// The members that are left out follow from the primitives.
bool Fusion::operator==(const Fusion& other) const {
  const auto declared = [](const InputDeclaration& input) {
    return std::tie(input.kind, input.dtype, input.sizes);
  };
  return primitives_ == other.primitives_ && labels_ == other.labels_ &&
         aliasing_outputs_ == other.aliasing_outputs_ && checks_unused_ == other.checks_unused_ &&
         std::ranges::equal(inputs_, other.inputs_, {}, declared, declared);
}

size_t Fusion::hash() const {
  size_t seed = 0;
  for (const InputDeclaration& input : inputs_) {
    for (const int64_t size : input.sizes) seed = mix_hash(seed, size);
  }
  for (const Primitive& primitive : primitives_) seed = mix_hash(seed, primitive.hash());
  return seed;
}

std::string Fusion::str() const {
  static constexpr std::array kKinds = {"tensor", "host tensor", "number", "object"};
  std::string out;
  for (int position = 0; const InputDeclaration& input : inputs_) {
    out += text("input ", position++, ": ", kKinds.at(static_cast<size_t>(input.kind)), ' ',
                name_of(input.dtype), shape_text(input.sizes), '\n');
  }
  for (int id = 0; id < primitive_count(); ++id) {
    const int label = primitives_[id].label;
    const bool starts_operation = id == 0 || label != primitives_[id - 1].label;
    out += text('%', id, " = ", primitives_[id].str(), starts_operation ? "  # " + labels_[label] : "", '\n');
  }
  for (const auto& [output, id] : aliasing_outputs_) {
    out += text("output ", output, " aliases the input that %", id, " overwrites, if any\n");
  }
  return out;
}

}  // namespace fusewright
