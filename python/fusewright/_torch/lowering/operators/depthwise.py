"""Depthwise convolutions and their gradients. rewrites/depthwise.py chooses which ones become these."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...._core import Value
from ...private import hint
from ...private.convolution import is_depthwise_in_cudnn
from ..context import Context
from ..registry import translates

aten = torch.ops.aten

_library = torch.library.Library("fusewright", "FRAGMENT")
_SLIDING = "int[] stride, int[] padding, int[] dilation"
_library.define(f"depthwise_conv(Tensor x, Tensor weight, Tensor? bias, {_SLIDING}) -> Tensor")
_library.define(f"depthwise_conv_input_backward(Tensor grad, Tensor x, Tensor weight, {_SLIDING}) -> Tensor")
_library.define(f"depthwise_conv_weight_backward(Tensor grad, Tensor x, Tensor weight, {_SLIDING}) -> Tensor")
CONVOLUTION = torch.ops.fusewright.depthwise_conv.default
INPUT_GRADIENT = torch.ops.fusewright.depthwise_conv_input_backward.default
WEIGHT_GRADIENT = torch.ops.fusewright.depthwise_conv_weight_backward.default


def is_channels_last(x: Tensor) -> bool:
    """Tells whether adjacent channels lie closer together than adjacent positions."""
    steps = [hint(x.stride(axis)) for axis in range(2, x.ndim) if hint(x.shape[axis]) > 1]
    return hint(x.shape[1]) > 1 and all(0 < hint(x.stride(1)) < step for step in steps)


def _laid_out_like(x: Tensor, sizes: Any) -> Tensor:
    """PyTorch has no channels-last format for sequences, and would transpose them."""
    order = [0, *range(2, x.ndim), 1] if is_channels_last(x) else list(range(x.ndim))
    return torch.empty_permuted(sizes, order, dtype=x.dtype, device=x.device)


def window_counts(sizes: Sequence[int], weight_sizes: Sequence[int], *sliding: Sequence[int]) -> list[int]:
    """Gives the result's size along each axis of positions."""
    rows = zip(sizes[2:], weight_sizes[2:], *sliding, strict=True)
    return [(size + 2 * pad - (taps - 1) * gap - 1) // step + 1 for size, taps, step, pad, gap in rows]


def _empty_result(x: Tensor, weight: Tensor, _: Tensor | None, *sliding: list[int]) -> Tensor:
    return _laid_out_like(x, [x.shape[0], weight.shape[0], *window_counts(x.shape, weight.shape, *sliding)])


def _empty_gradient(position: int, _: Tensor, x: Tensor, weight: Tensor, *__: list[int]) -> Tensor:
    return _laid_out_like(x, x.shape) if position == 0 else torch.empty_like(weight)


def _gradient_in_pytorch(position: int, grad: Tensor, x: Tensor, weight: Tensor, *sliding: Any) -> Tensor:
    """Compiled autograd may hand a backward graph to another backend."""
    settings = *sliding, False, [0] * (x.ndim - 2), x.shape[1], [k == position for k in range(3)]
    found = aten.convolution_backward.default(grad, x, weight, None, *settings)[position]
    return _empty_gradient(position, grad, x, weight).copy_(found)


def _convolution_in_pytorch(x: Tensor, weight: Tensor, bias: Tensor | None, *sliding: Any) -> Tensor:
    found = aten.convolution.default(x, weight, bias, *sliding, False, [0] * (x.ndim - 2), x.shape[1])
    return _empty_result(x, weight, bias, *sliding).copy_(found)


_library.impl(CONVOLUTION, _empty_result, "Meta")
_library.impl(CONVOLUTION, _convolution_in_pytorch, "CompositeExplicitAutograd")
for _position, _gradient in enumerate((INPUT_GRADIENT, WEIGHT_GRADIENT)):
    _library.impl(_gradient, functools.partial(_empty_gradient, _position), "Meta")
    _library.impl(_gradient, functools.partial(_gradient_in_pytorch, _position), "CompositeExplicitAutograd")


def _multiplies_padding(context: Context, x: Value, weight: Value, sliding: Sequence[list[int]]) -> bool:
    """On images cuDNN multiplies the padding's zeros, which an infinity turns to NaN. PyTorch skips them."""
    images = context.meta(x)
    return images.ndim == 4 and is_depthwise_in_cudnn(images, context.meta(weight), sliding)


@translates(CONVOLUTION, expensive=True)
def _convolution(context: Context, x: Value, weight: Value, bias: Value | None, *sliding: list[int]) -> Value:
    stride, padding, dilation = sliding
    multiplies = _multiplies_padding(context, x, weight, sliding)
    return context.fusion.depthwise_conv(x, weight, bias, stride, padding, dilation, multiplies)


@translates(INPUT_GRADIENT, expensive=True)
def _input_gradient(context: Context, grad: Value, _: Value, weight: Value, *sliding: list[int]) -> Value:
    stride, padding, dilation = sliding
    return context.fusion.depthwise_conv_input_gradient(
        grad, weight, context.shape, stride, padding, dilation
    )


@translates(WEIGHT_GRADIENT, expensive=True)
def _weight_gradient(context: Context, grad: Value, x: Value, weight: Value, *sliding: list[int]) -> Value:
    stride, padding, dilation = sliding
    multiplies = _multiplies_padding(context, x, weight, sliding)
    return context.fusion.depthwise_conv_weight_gradient(
        grad, x, context.shape, stride, padding, dilation, multiplies
    )
