// The public operations on shapes and strides, and those that add outputs.
#include <algorithm>

#include "ir/definition/operations.h"

namespace fusewright::ops {
namespace {

void check_one_per_axis(const Fusion& fusion, size_t count, const Value& x, std::string_view argument) {
  if (static_cast<int>(count) == x.rank) return;
  fusion.reject(ErrorKind::Value, argument, " must have an entry for each of the ", x.rank,
                " axes of arg, but has ", count);
}

// Rejects a float for an integer tensor, where it would be silently truncated.
void check_fits(const Fusion& fusion, const Value& scalar, DType type, std::string_view argument) {
  fusion.check_scalar(scalar, argument);
  if (!is_complex(type)) fusion.check_real(scalar, argument);
  if (is_inexact(type) || !is_floating(scalar.dtype)) return;
  fusion.reject(ErrorKind::Type, argument, " must be an integer or a bool, as the dtype is ", name_of(type),
                ", but has dtype ", name_of(scalar.dtype));
}

void check_constant_bounds(const Fusion& fusion, const Value& start, const Value& end, const Value& step) {
  if (start.constant && start.constant->as_real() < 0) {
    fusion.reject(ErrorKind::Value, "a constant start must be 0 or more, but is ", start.constant->str());
  }
  if (start.constant && end.constant && end.constant->as_real() < start.constant->as_real()) {
    fusion.reject(ErrorKind::Value, "an end must not come before its start, ", start.constant->str(),
                  ", but is ", end.constant->str());
  }
  if (step.constant && step.constant->as_real() < 1) {
    fusion.reject(ErrorKind::Value, "a stride must be 1 or more, but is ", step.constant->str());
  }
}

}  // namespace

Value broadcast(Fusion& fusion, const Value& x, const std::vector<bool>& is_new_axis) {
  const Fusion::Scope scope(fusion, "broadcast");
  fusion.check_tensor(x, "arg");
  Axes added;
  for (int axis = 0; axis < length(is_new_axis); ++axis) {
    if (is_new_axis[axis]) added.push_back(axis);
  }
  if (const int kept = length(is_new_axis) - length(added); kept != x.rank) {
    fusion.reject(ErrorKind::Value, "is_broadcast_dim must have a False for each of the ", x.rank,
                  " axes of arg, but has ", kept);
  }
  return fusion.unsqueeze(x, added);
}

Value broadcast_in_dim(Fusion& fusion, const Value& x, const Values& sizes, const Axes& places) {
  const Fusion::Scope scope(fusion, "broadcast_in_dim");
  fusion.check_tensor(x, "arg");
  check_one_per_axis(fusion, places.size(), x, "broadcast_dims");
  if (length(sizes) < x.rank) {
    fusion.reject(ErrorKind::Value, "shape must have at least ", x.rank, " sizes, but has ", sizes.size());
  }
  const Axes own = fusion.checked_axes(places, length(sizes));
  if (!std::ranges::is_sorted(own)) {
    fusion.reject(ErrorKind::Value, "broadcast_dims must ascend, but is [", join(places), ']');
  }
  std::vector<bool> is_new_axis(sizes.size(), true);
  for (const int axis : own) is_new_axis[axis] = false;
  return fusion.expand(broadcast(fusion, x, is_new_axis), sizes);
}

Value slice(Fusion& fusion, const Value& x, const Values& starts, const Values& ends,
            const std::optional<Values>& steps) {
  const Fusion::Scope scope(fusion, "slice");
  fusion.check_tensor(x, "arg");
  const Values strides = steps.value_or(Values(x.rank, 1));
  check_one_per_axis(fusion, starts.size(), x, "start_indices");
  check_one_per_axis(fusion, ends.size(), x, "end_indices");
  check_one_per_axis(fusion, strides.size(), x, "strides");
  Value result = x;
  for (int axis = 0; axis < x.rank; ++axis) {
    check_constant_bounds(fusion, starts[axis], ends[axis], strides[axis]);
    result = fusion.slice(result, axis, starts[axis], ends[axis], strides[axis]);
  }
  return result;
}

Value pad(Fusion& fusion, const Value& x, const Values& widths, const std::optional<Value>& fill) {
  const Fusion::Scope scope(fusion, "pad");
  fusion.check_tensor(x, "arg");
  if (fill) check_fits(fusion, *fill, x.dtype, "value");
  return fusion.pad(x, widths, fill.value_or(0));
}

Value iota(Fusion& fusion, const Value& count, const std::optional<Value>& start,
           const std::optional<Value>& step, DType type) {
  const Fusion::Scope scope(fusion, "iota");
  if (!is_integer(type) && !is_inexact(type)) {
    fusion.reject(ErrorKind::Type, "dtype must be an integer or floating type, but is ", name_of(type));
  }
  const DType wide = compute_type(type);
  Value result = fusion.cast(fusion.iota(count), wide);
  if (step) {
    check_fits(fusion, *step, type, "step");
    if (step->constant && step->constant->as_real() == 0)
      fusion.reject(ErrorKind::Value, "step must not be 0");
    result = fusion.map(Op::Mul, {result, fusion.cast(*step, wide)});
  }
  if (start) check_fits(fusion, *start, type, "start");
  // Adding 0 clears the -0 that a negative step gives.
  if (start || step) result = fusion.map(Op::Add, {result, fusion.cast(start.value_or(0), wide)});
  return fusion.cast(result, type);
}

Value stride_order(Fusion& fusion, const Value& x, const Axes& order) {
  const Fusion::Scope scope(fusion, "stride_order");
  fusion.check_tensor(x, "arg");
  check_one_per_axis(fusion, order.size(), x, "stride_order");
  const Axes places = fusion.checked_axes(order, x.rank);
  Values strides(x.rank, 1);
  Value stride = 1;
  for (int place = 0; place < x.rank; ++place) {
    const auto axis = static_cast<int>(std::ranges::find(places, place) - places.begin());
    strides[axis] = stride;
    stride = fusion.map(Op::Mul, {stride, fusion.map(Op::Max, {fusion.size(x, axis), 1})});
  }
  return fusion.store(x, strides);
}

void add_output(Fusion& fusion, const Value& x, const std::optional<Axes>& order) {
  const Fusion::Scope scope(fusion, "add_output");
  fusion.check_tensor(x, "output");
  if (order) {
    fusion.output(stride_order(fusion, x, *order));
  } else if (x.storage == Value::Storage::ViewOfInput) {
    fusion.output_view(x);
  } else {
    fusion.output(x.storage == Value::Storage::Own ? x : fusion.store(x));
  }
  if (!order) fusion.prefer_overwritten_input(x);
}

void alias_output(Fusion& fusion, const Value& x, const Value& input) {
  const Fusion::Scope scope(fusion, "add_output");
  fusion.check_tensor(x, "output");
  fusion.check_tensor(input, "alias_input");
  fusion.store_into(input, fusion.cast(x, input.dtype));
}

}  // namespace fusewright::ops
