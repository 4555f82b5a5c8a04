// Recording, the checks that all primitives share, and inputs. The primitives are in definition/.
#include "ir/definition/fusion.h"

#include <algorithm>
#include <atomic>
#include <exception>

#include "ir/definition/binder.h"
#include "ir/size_limits.h"

namespace fusewright {
namespace {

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
Fusion::~Fusion() = default;

Fusion::Scope::Scope(Fusion& fusion, std::string_view name)
    : fusion_(fusion),
      steps_(fusion.steps_.size()),
      needed_(fusion.needed_.size()),
      trailing_(fusion.trailing_count_),
      scatters_(fusion.scatters_),
      exceptions_(std::uncaught_exceptions()) {
  if (fusion.depth_ == 0) fusion.operations_.emplace_back(fusion.label_.empty() ? name : fusion.label_);
  ++fusion.depth_;
}

Fusion::Scope::~Scope() {
  --fusion_.depth_;
  if (std::uncaught_exceptions() == exceptions_) return;
  for (; fusion_.needed_.size() > needed_; fusion_.needed_.pop_back()) {
    fusion_.set_needed(fusion_.needed_.back(), false);
  }
  for (; fusion_.steps_.size() > steps_; fusion_.steps_.pop_back()) {
    const int input = fusion_.steps_.back().input;
    if (input >= 0) fusion_.inputs_.erase(fusion_.inputs_.begin() + input);
  }
  for (; fusion_.trailing_count_ > trailing_; --fusion_.trailing_count_) fusion_.inputs_.pop_back();
  fusion_.scatters_ = scatters_;
  if (fusion_.depth_ == 0) fusion_.operations_.pop_back();
}

Value Fusion::record(Value result, Action action, const Values& scalars) {
  if (result.rank > kMaxRank)
    reject(ErrorKind::Value, "a tensor may have at most ", kMaxRank, " axes, but this would have ",
           result.rank);
  if (length(steps_) >= kMaxSteps)
    reject(ErrorKind::Value, "a fusion may have at most ", kMaxSteps, " primitives; split it into several");
  Step step{.action = std::move(action), .operation = length(operations_) - 1, .input = result.input};
  for (const Value& scalar : scalars) {
    if (result.foldable && !scalar.is_literal()) step.scalars.push_back(scalar.id);
  }
  result.id = length(steps_);
  result.fusion = serial_;
  steps_.push_back(std::move(step));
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

void Fusion::check_element_type(DType type) const {
  if (type == DType::Object) reject(ErrorKind::Type, "dtype must be a type of numbers, but is object");
}

void Fusion::check_same_type(const Value& value, const Value& model, std::string_view argument) const {
  if (value.dtype == model.dtype) return;
  reject(ErrorKind::Type, argument, " must have dtype ", name_of(model.dtype), ", but has ",
         name_of(value.dtype));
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

void Fusion::set_needed(int step, bool needed) {
  steps_[step].needed = needed;
  if (steps_[step].input >= 0) inputs_[steps_[step].input].sets_shape = needed;
}

void Fusion::need_number(const Value& scalar, std::string_view argument) {
  check_scalar(scalar, argument);
  if (!scalar.foldable) {
    reject(ErrorKind::Value, argument, " must be simple arithmetic on sizes, constants and scalar inputs, ",
           "but uses an operation or a type that only a kernel computes");
  }
  if (scalar.is_literal()) return;
  for (std::vector<int> pending = {scalar.id}; !pending.empty();) {
    const int step = pending.back();
    pending.pop_back();
    if (steps_[step].needed) continue;
    needed_.push_back(step);
    set_needed(step, true);
    pending.insert(pending.end(), steps_[step].scalars.begin(), steps_[step].scalars.end());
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

void Fusion::need_bounds(const std::optional<Value>& start, const std::optional<Value>& stop,
                         const Value& step) {
  if (start) need_integers({*start}, "the start");
  if (stop) need_integers({*stop}, "the end");
  need_integers({step}, "the step");
}

Value Fusion::add_input(Value result, InputDeclaration declaration) {
  result.input = length(inputs_) - trailing_count_;
  result = record(result, [position = result.input](Binder& binder) { return binder.input(position); });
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
  return add_input(Value::tensor(type, 0), {InputDeclaration::Kind::HostTensor, type});
}

Value Fusion::number_input(DType type) {
  const Scope scope(*this, "define_scalar");
  check_element_type(type);
  Value result(Value::Kind::Scalar, compute_type(type), 0);
  result.foldable = true;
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
  const auto action = [place = trailing_count_++](Binder& binder) { return binder.trailing_input(place); };
  return cast(record({Value::Kind::Scalar, compute_type(type), 0}, action), type);
}

std::unique_ptr<Fusion> Fusion::reading_from_memory(int position) const {
  if (position < length(inputs_) - trailing_count_ || position >= length(inputs_)) {
    fail(ErrorKind::Index, "the position must be that of a trailing input, but is ", position);
  }
  std::unique_ptr<Fusion> copy(new Fusion(*this));
  copy->inputs_[position].kind = InputDeclaration::Kind::Tensor;
  return copy;
}

}  // namespace fusewright
