// Depthwise convolutions and their gradients, as composites: sums of products over the windows of a padded
// tensor. Tensors are as in PyTorch. The input is [batch, channels, positions...], and the weight is
// [channels * multiplier, 1, taps...]. Narrow floats are summed in float32, and rounded once.
//
// No term is made up, so a NaN or an infinity reaches just the results that depend on it.
#pragma once

#include "ir/definition/fusion.h"

namespace fusewright::composites {

// Each shape has a number for each axis of positions, or one for all.
struct Sliding {
  Shape stride = {1};
  Shape padding = {0};
  Shape dilation = {1};
  // PyTorch's own kernels leave out the terms that lie in the padding. cuDNN multiplies zeros there, which
  // gives NaN if the other factor is not finite.
  bool multiplies_padding = false;
};

Value depthwise_conv(Fusion& fusion, const Value& x, const Value& weight, const std::optional<Value>& bias,
                     const Sliding& sliding);
// `gradient` is that of the convolution's result, and `sizes` are those of the operand whose gradient is
// made.
Value depthwise_conv_input_gradient(Fusion& fusion, const Value& gradient, const Value& weight,
                                    const Values& sizes, const Sliding& sliding);
Value depthwise_conv_weight_gradient(Fusion& fusion, const Value& gradient, const Value& x,
                                     const Values& sizes, const Sliding& sliding);

}  // namespace fusewright::composites
