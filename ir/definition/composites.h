// Operations made of primitives. As in PyTorch, each takes a floating tensor, computes narrow floats in
// float32, and gives the type that it took.
#pragma once

#include "ir/definition/fusion.h"

namespace fusewright::composites {

// The number of elements that a reduction over these axes combines: an int64 scalar.
Value count(Fusion& fusion, const Value& x, const Axes& axes);
Value mean(Fusion& fusion, const Value& x, const Axes& axes, bool keep_axes);
// The variance, whose divisor is max(count - correction, 0), and the mean.
std::pair<Value, Value> var_mean(Fusion& fusion, const Value& x, const Axes& axes, const Value& correction,
                                 bool keep_axes);
// The mean, and the sum of squared deviations from it. Both keep the axes, and stay wide.
std::pair<Value, Value> moments(Fusion& fusion, const Value& x, const Axes& axes);
Value logsumexp(Fusion& fusion, const Value& x, const Axes& axes, bool keep_axes);
Value softmax(Fusion& fusion, const Value& x, int axis);
Value log_softmax(Fusion& fusion, const Value& x, int axis);

// The statistics keep the axes, and stay wide. The weight and the bias broadcast against x.
struct Normalized {
  Value result;
  std::optional<Value> mean;
  Value inverse_deviation;
};
Normalized layer_norm(Fusion& fusion, const Value& x, const Axes& axes, const std::optional<Value>& weight,
                      const std::optional<Value>& bias, const Value& epsilon);
// Without an epsilon, it takes the machine epsilon of the type that it computes in.
Normalized rms_norm(Fusion& fusion, const Value& x, const Axes& axes, const std::optional<Value>& weight,
                    const std::optional<Value>& epsilon);

Value gelu(Fusion& fusion, const Value& x, bool tanh_approximation);
Value silu(Fusion& fusion, const Value& x);
// Takes what Op::Pow takes. Small constant exponents become products and roots, as in PyTorch.
Value power(Fusion& fusion, const Value& base, const Value& exponent);

}  // namespace fusewright::composites
