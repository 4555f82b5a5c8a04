// The public reductions, scans and norms: their argument checks and type rules. The arithmetic is in
// composites.cpp.
#include <algorithm>

#include "ir/definition/operations.h"

namespace fusewright::ops {
namespace {

// The type in which sums and products are given.
DType total_type(DType type) { return is_inexact(type) || type == DType::UInt64 ? type : DType::Int64; }

Axes reduced_axes(const Fusion& fusion, const Value& x, const std::optional<Axes>& axes) {
  fusion.check_tensor(x, "arg");
  if (!axes) return axis_range(0, x.rank);
  if (axes->empty() && x.rank > 0) fusion.reject(ErrorKind::Value, "dims must name an axis, but is empty");
  return *axes;
}

Value accumulate(Fusion& fusion, Reducer reducer, const Value& x, const Axes& axes, bool keep_axes,
                 std::optional<DType> type) {
  const Value terms = fusion.cast(x, type.value_or(total_type(x.dtype)));
  return fusion.reduce(reducer, terms, axes, keep_axes);
}

std::pair<Value, Value> wide_var_mean(Fusion& fusion, const Value& x, const Axes& axes,
                                      const Value& correction, bool keep_axes) {
  const Axes reduced = reduced_axes(fusion, x, axes);
  if (correction.constant && correction.constant->as_real() < 0) {
    fusion.reject(ErrorKind::Value, "correction must be 0 or more, but is ", correction.constant->str());
  }
  const DType type = x.dtype == DType::UInt64 ? DType::Float32 : compute_type(x.dtype);
  return composites::var_mean(fusion, fusion.cast(x, type), reduced, correction, keep_axes);
}

// The last axes of x. They must have the sizes `normalized`, and so must the weight and the bias.
Axes normalized_axes(Fusion& fusion, const Value& x, const Values& normalized,
                     const std::optional<Value>& weight, const std::optional<Value>& bias) {
  fusion.check_tensor(x, "arg");
  if (normalized.empty() || length(normalized) > x.rank) {
    fusion.reject(ErrorKind::Value, "normalized_shape must have from 1 to ", x.rank, " sizes, but has ",
                  normalized.size());
  }
  const int first = x.rank - length(normalized);
  Values expected(first, -1);
  expected.insert(expected.end(), normalized.begin(), normalized.end());
  fusion.expect_sizes(x, expected, "arg");
  Values sizes = fusion.sizes(x);
  sizes.erase(sizes.begin(), sizes.begin() + first);
  if (weight) fusion.expect_sizes(*weight, sizes, "weight");
  if (bias) fusion.expect_sizes(*bias, sizes, "bias");
  return axis_range(first, x.rank);
}

}  // namespace

Value reduce(Fusion& fusion, std::string_view name, const Value& x, const std::optional<Axes>& axes,
             bool keep_axes, std::optional<DType> type) {
  const Fusion::Scope scope(fusion, name);
  const Axes reduced = reduced_axes(fusion, x, axes);
  if (name == "sum") return accumulate(fusion, Reducer::Sum, x, reduced, keep_axes, type);
  if (name == "prod") return accumulate(fusion, Reducer::Prod, x, reduced, keep_axes, type);
  if (name == "mean")
    return composites::mean(fusion, fusion.cast(x, type.value_or(x.dtype)), reduced, keep_axes);
  if (type) fusion.reject(ErrorKind::Type, "dtype must not be given, but is ", name_of(*type));
  if (name == "max") return fusion.reduce(Reducer::Max, x, reduced, keep_axes);
  if (name == "min") return fusion.reduce(Reducer::Min, x, reduced, keep_axes);
  if (name == "argmax") return fusion.reduce_pair(Reducer::ArgMax, x, reduced, keep_axes).second;
  if (name == "argmin") return fusion.reduce_pair(Reducer::ArgMin, x, reduced, keep_axes).second;
  if (name == "any") return fusion.reduce(Reducer::Max, fusion.cast(x, DType::Bool), reduced, keep_axes);
  if (name == "all") return fusion.reduce(Reducer::Min, fusion.cast(x, DType::Bool), reduced, keep_axes);
  if (name == "logsumexp") return composites::logsumexp(fusion, as_floating(fusion, x), reduced, keep_axes);
  fusion.reject(ErrorKind::Value, "no reduction has this name");
}

Value var(Fusion& fusion, const Value& x, const Axes& axes, const Value& correction, bool keep_axes) {
  const Fusion::Scope scope(fusion, "var");
  return wide_var_mean(fusion, x, axes, correction, keep_axes).first;
}

std::pair<Value, Value> var_mean(Fusion& fusion, const Value& x, const Axes& axes, const Value& correction,
                                 bool keep_axes) {
  const Fusion::Scope scope(fusion, "var_mean");
  return wide_var_mean(fusion, x, axes, correction, keep_axes);
}

Values welford(Fusion& fusion, const Value& x, const Axes& axes) {
  const Fusion::Scope scope(fusion, "welford");
  const Axes reduced = reduced_axes(fusion, x, axes);
  const auto [centre, squares] =
      composites::moments(fusion, is_complex(x.dtype) ? x : as_floating(fusion, x), reduced);
  const Value mean = fusion.squeeze(centre, reduced);
  return {mean, fusion.squeeze(squares, reduced),
          fusion.full(fusion.sizes(mean), composites::count(fusion, x, reduced), DType::Int64)};
}

Value scan(Fusion& fusion, std::string_view name, const Value& x, int axis,
           const std::optional<Value>& initial) {
  const Fusion::Scope scope(fusion, name);
  static constexpr std::array<std::pair<std::string_view, Op>, 4> kScans = {
      {{"cumsum", Op::Add}, {"cumprod", Op::Mul}, {"cummin", Op::Min}, {"cummax", Op::Max}}};
  const auto* row = std::ranges::find(kScans, name, [](const auto& each) { return each.first; });
  if (row == kScans.end()) fusion.reject(ErrorKind::Value, "no scan has this name");
  fusion.check_tensor(x, "arg");
  if (initial) fusion.check_scalar(*initial, "init");
  const Op combine = row->second;
  const DType type = combine == Op::Add || combine == Op::Mul ? total_type(x.dtype) : x.dtype;
  const Value scanned = fusion.scan(combine, fusion.cast(x, compute_type(type)), axis);
  return fusion.cast(initial ? fusion.map(combine, {fusion.cast(*initial, scanned.dtype), scanned}) : scanned,
                     type);
}

Value layer_norm(Fusion& fusion, const Value& x, const Values& normalized, const std::optional<Value>& weight,
                 const std::optional<Value>& bias, const Value& epsilon) {
  const Fusion::Scope scope(fusion, "layer_norm");
  const Axes axes = normalized_axes(fusion, x, normalized, weight, bias);
  fusion.check_scalar(epsilon, "eps");
  return std::get<0>(composites::layer_norm(fusion, x, axes, weight, bias, epsilon));
}

Value rms_norm(Fusion& fusion, const Value& x, const Values& normalized, const std::optional<Value>& weight,
               const std::optional<Value>& epsilon) {
  const Fusion::Scope scope(fusion, "rms_norm");
  const Axes axes = normalized_axes(fusion, x, normalized, weight, std::nullopt);
  if (epsilon) fusion.check_scalar(*epsilon, "eps");
  return composites::rms_norm(fusion, x, axes, weight, epsilon).first;
}

Values batch_norm(Fusion& fusion, const Value& x, int channel, const BatchNorm& how) {
  const Fusion::Scope scope(fusion, "batch_norm");
  if (x.rank < 2) fusion.reject(ErrorKind::Value, "arg must be of rank 2 or more, but has rank ", x.rank);
  if (!is_floating(x.dtype))
    fusion.reject(ErrorKind::Type, "arg must be floating, but has dtype ", name_of(x.dtype));
  if (how.running_mean.has_value() != how.running_var.has_value())
    fusion.reject(ErrorKind::Value, "running_var must be given exactly when running_mean is");
  channel = fusion.checked_axis(channel, x.rank);
  Axes axes = axis_range(0, x.rank);
  std::erase(axes, channel);
  const Value wide = fusion.cast(x, compute_type(x.dtype));
  const auto widened = [&](const Value& vector, std::string_view argument) {
    fusion.expect_sizes(vector, {fusion.size(x, channel)}, argument);
    return fusion.cast(vector, wide.dtype);
  };
  const auto [variance, mean] =
      how.training || !how.running_mean
          ? composites::var_mean(fusion, wide, axes, 0, false)
          : std::pair(widened(*how.running_var, "running_var"), widened(*how.running_mean, "running_mean"));
  const Value scale =
      fusion.map(Op::Rsqrt, {fusion.map(Op::Add, {variance, fusion.cast(how.epsilon, wide.dtype)})});
  Value result = wide;
  const auto apply_by_channel = [&](Op op, const Value& vector) {
    result = fusion.map(op, {result, fusion.unsqueeze(vector, axes)});
  };
  apply_by_channel(Op::Sub, mean);
  apply_by_channel(Op::Mul, scale);
  if (how.weight) apply_by_channel(Op::Mul, widened(*how.weight, "weight"));
  if (how.bias) apply_by_channel(Op::Add, widened(*how.bias, "bias"));
  if (!how.training || !how.running_mean) return {result, mean, scale};

  const Value count = fusion.cast(composites::count(fusion, x, axes), wide.dtype);
  const Value unbiased =
      fusion.map(Op::Mul, {variance, fusion.map(Op::Div, {count, fusion.map(Op::Sub, {count, 1})})});
  const auto blended = [&](const Value& old, const Value& fresh, std::string_view argument) {
    const bool is_free = old.storage == Value::Storage::Input && !fusion.inputs()[old.input].written;
    if (!is_free || (argument == "running_var" && old == *how.running_mean))
      fusion.reject(ErrorKind::Value, argument,
                    " must be an input that nothing else overwrites, in training");
    return apply(fusion, "lerp", {widened(old, argument), fresh, fusion.cast(how.momentum, wide.dtype)});
  };
  // An update cannot be rolled back, so both are checked before the first.
  const Values updates = {blended(*how.running_mean, mean, "running_mean"),
                          blended(*how.running_var, unbiased, "running_var")};
  alias_output(fusion, updates[0], *how.running_mean);
  alias_output(fusion, updates[1], *how.running_var);
  return {result, mean, scale};
}

}  // namespace fusewright::ops
