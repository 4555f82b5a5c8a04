// The public reductions and norms: their argument checks and type rules. The arithmetic is in composites.cpp.
#include <numeric>

#include "ir/definition/operations.h"

namespace fusewright::ops {
namespace {

Axes axis_range(int first, int end) {
  Axes axes(end - first);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Axes reduced_axes(const Fusion& fusion, const Value& x, const std::optional<Axes>& axes) {
  fusion.check_tensor(x, "arg");
  if (!axes) return axis_range(0, x.rank);
  if (axes->empty() && x.rank > 0) fusion.reject(ErrorKind::Value, "dims must name an axis, but is empty");
  return *axes;
}

Value accumulate(Fusion& fusion, Reducer reducer, const Value& x, const Axes& axes, bool keep_axes,
                 std::optional<DType> type) {
  const Value terms = fusion.cast(x, type.value_or(is_floating(x.dtype) ? x.dtype : DType::Int64));
  return fusion.reduce(reducer, terms, axes, keep_axes);
}

std::pair<Value, Value> wide_var_mean(Fusion& fusion, const Value& x, const Axes& axes,
                                      const Value& correction, bool keep_axes) {
  const Axes reduced = reduced_axes(fusion, x, axes);
  if (correction.constant && correction.constant->as_real() < 0) {
    fusion.reject(ErrorKind::Value, "correction must be 0 or more, but is ", correction.constant->str());
  }
  return composites::var_mean(fusion, fusion.cast(x, compute_type(x.dtype)), reduced, correction, keep_axes);
}

// The last axes of a tensor, with the sizes that a norm expects of them.
struct NormalizedAxes {
  Axes axes;
  Values sizes;
};

NormalizedAxes normalized_axes(Fusion& fusion, const Value& x, const Values& normalized) {
  fusion.check_tensor(x, "arg");
  if (normalized.empty() || length(normalized) > x.rank) {
    fusion.reject(ErrorKind::Value, "normalized_shape must have from 1 to ", x.rank, " sizes, but has ",
                  normalized.size());
  }
  const int first = x.rank - length(normalized);
  Values expected(first, -1);
  expected.insert(expected.end(), normalized.begin(), normalized.end());
  fusion.expect_sizes(x, expected, "arg");
  const Values sizes = fusion.sizes(x);
  return {axis_range(first, x.rank), Values(sizes.begin() + first, sizes.end())};
}

void check_parameter(Fusion& fusion, const std::optional<Value>& parameter, const NormalizedAxes& norm,
                     std::string_view argument) {
  if (parameter) fusion.expect_sizes(*parameter, norm.sizes, argument);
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
  const auto [centre, squares] = composites::moments(fusion, as_floating(fusion, x), reduced);
  const Value mean = fusion.squeeze(centre, reduced);
  return {mean, fusion.squeeze(squares, reduced),
          fusion.full(fusion.sizes(mean), composites::count(fusion, x, reduced), DType::Int64)};
}

Value layer_norm(Fusion& fusion, const Value& x, const Values& normalized, const std::optional<Value>& weight,
                 const std::optional<Value>& bias, const Value& epsilon) {
  const Fusion::Scope scope(fusion, "layer_norm");
  const NormalizedAxes norm = normalized_axes(fusion, x, normalized);
  check_parameter(fusion, weight, norm, "weight");
  check_parameter(fusion, bias, norm, "bias");
  fusion.check_scalar(epsilon, "eps");
  return composites::layer_norm(fusion, x, norm.axes, weight, bias, epsilon).result;
}

Value rms_norm(Fusion& fusion, const Value& x, const Values& normalized, const std::optional<Value>& weight,
               const std::optional<Value>& epsilon) {
  const Fusion::Scope scope(fusion, "rms_norm");
  const NormalizedAxes norm = normalized_axes(fusion, x, normalized);
  check_parameter(fusion, weight, norm, "weight");
  if (epsilon) fusion.check_scalar(*epsilon, "eps");
  return composites::rms_norm(fusion, x, norm.axes, weight, epsilon).result;
}

}  // namespace fusewright::ops
