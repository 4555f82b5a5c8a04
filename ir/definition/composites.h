// Operations that are decomposed into primitives as they are recorded, so no later stage knows them by name.
// As in PyTorch, each takes a floating tensor, computes narrow floats in float32, and returns the input's
// type. Means, variances and silu also take complex numbers.
#pragma once

#include <tuple>

#include "ir/definition/fusion.h"

namespace fusewright::composites {

// The number of elements that a reduction over these axes combines: an int64 scalar.
Value count(Fusion& fusion, const Value& x, const Axes& axes);
Value mean(Fusion& fusion, const Value& x, const Axes& axes, bool keep_axes);
// The variance, whose divisor is max(count - correction, 0), and the mean.
std::pair<Value, Value> var_mean(Fusion& fusion, const Value& x, const Axes& axes, const Value& correction,
                                 bool keep_axes);
// The mean, and the sum of squared deviations from it. Both keep the reduced axes, and have the compute type.
std::pair<Value, Value> moments(Fusion& fusion, const Value& x, const Axes& axes);
Value logsumexp(Fusion& fusion, const Value& x, const Axes& axes, bool keep_axes);
Value softmax(Fusion& fusion, const Value& x, int axis);
Value log_softmax(Fusion& fusion, const Value& x, int axis);

// A norm gives its result, its mean if it takes one, and its inverse deviation. The statistics keep the
// reduced axes and have the compute type. The weight and the bias broadcast against x.
std::tuple<Value, Value, Value> layer_norm(Fusion& fusion, const Value& x, const Axes& axes,
                                           const std::optional<Value>& weight,
                                           const std::optional<Value>& bias, const Value& epsilon);
// The default epsilon is the machine epsilon of the compute type.
std::pair<Value, Value> rms_norm(Fusion& fusion, const Value& x, const Axes& axes,
                                 const std::optional<Value>& weight, const std::optional<Value>& epsilon);

Value gelu(Fusion& fusion, const Value& x, bool tanh_approximation);
Value silu(Fusion& fusion, const Value& x);
// Op::Pow, with strength reduction: as in PyTorch, small constant exponents become multiplications and roots.
Value power(Fusion& fusion, const Value& base, const Value& exponent);

}  // namespace fusewright::composites
