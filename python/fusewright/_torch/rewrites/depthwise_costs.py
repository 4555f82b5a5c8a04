"""Estimates whether a generated depthwise convolution is quicker than PyTorch's.

The planner estimates ours. PyTorch's is taken to be as quick as any of its class was in
benchmarks/windows.py, and fusion is taken to save nothing, so a doubt goes to PyTorch. Both estimates are for
the GPU that was measured.
"""

import functools
import itertools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._core import Executor, Fusion, planned_microseconds
from ..lowering.context import CORE_DTYPES
from ..lowering.operators.depthwise import (
    CONVOLUTION,
    INPUT_GRADIENT,
    WEIGHT_GRADIENT,
    is_channels_last,
    window_counts,
)
from ..private import hint
from ..private.dispatcher import in_eager_mode
from .editing import is_static

_MEASURED_GPU = "h200"
_BYTES_PER_MICROSECOND = 4.2e6
_MAX_TUNED_TAPS = 7
# Where strides are parameters, each load needs an address of its own. This is the ratio of instructions.
_DYNAMIC_SLOWDOWN = 1.3


class _Speed(NamedTuple):
    """A call of PyTorch's takes a fixed time, and beyond that is bound by memory or by arithmetic."""

    microseconds: float
    copies: float  # its time, relative to a copy of its input and its result
    terms_per_microsecond: float


def _by_operator(*speeds: _Speed) -> dict[object, _Speed]:
    return dict(zip((CONVOLUTION, INPUT_GRADIENT, WEIGHT_GRADIENT), speeds, strict=True))


# cuDNN has kernels of its own for small dense windows on channels-last images.
_TUNED = _by_operator(_Speed(4, 1.5, 10e6), _Speed(4, 1.8, 10e6), _Speed(5, 1.9, 10e6))
_TUNED_WITH_STRIDE = _by_operator(_Speed(4, 1.4, 3.5e6), _Speed(5, 3, 2e6), _Speed(5, 1.7, 4e6))
_CHANNELS_LAST = _by_operator(_Speed(4, 6, 6e6), _Speed(5, 6, 2.5e6), _Speed(4, 6, 2e6))
_CHANNELS_FIRST = _by_operator(_Speed(3, 1.4, 3e6), _Speed(3, 2.2, 2.4e6), _Speed(4, 1.6, 2.2e6))


@dataclass(frozen=True)
class Depthwise:
    """A convolution. Its stride, padding and dilation have a number for each axis of positions."""

    dtype: torch.dtype
    is_channels_last: bool
    input_sizes: tuple[int, ...]
    weight_sizes: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    is_dynamic: bool = False

    @property
    def sliding(self) -> tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...]]:
        """The settings, as the operators take them."""
        return self.stride, self.padding, self.dilation

    @property
    def result_sizes(self) -> tuple[int, ...]:
        """Also those of the result's gradient."""
        counts = window_counts(self.input_sizes, self.weight_sizes, *self.sliding)
        return self.input_sizes[0], self.weight_sizes[0], *counts

    def tensors(self, device: str) -> tuple[Tensor, Tensor, Tensor]:
        """Gives an input, a weight and a result, with no values."""
        rank = len(self.input_sizes)
        order = [0, *range(2, rank), 1] if self.is_channels_last else list(range(rank))
        x, result = (
            torch.empty_permuted(sizes, order, dtype=self.dtype, device=device)
            for sizes in (self.input_sizes, self.result_sizes)
        )
        return x, x.new_empty(self.weight_sizes), result


def described(x: Tensor, weight: Tensor, sliding: Any) -> Depthwise:
    """A length that may change is taken at its worst: a prime, which no tile divides."""
    plane = (size if is_static(size) else _next_prime(hint(size)) for size in x.shape[2:])
    stride, padding, dilation = map(tuple, sliding)
    sizes = hint(x.shape[0]), hint(x.shape[1]), *plane
    return Depthwise(
        x.dtype,
        is_channels_last(x),
        sizes,
        tuple(weight.shape),
        stride,
        padding,
        dilation,
        not is_static(*x.shape),
    )


def _next_prime(least: int) -> int:
    return next(n for n in itertools.count(least) if all(n % k for k in range(2, math.isqrt(n) + 1)))


def alone(
    conv: Depthwise, operator: object, tensors: tuple[Tensor, Tensor, Tensor]
) -> tuple[Fusion, list[Tensor]]:
    """Gives a fusion of nothing but the convolution or one of its gradients, and its inputs."""
    fusion, (x, weight, result) = Fusion(), tensors
    first, second = (fusion.tensor_input(CORE_DTYPES[conv.dtype], [-1] * x.ndim) for _ in range(2))
    settings = *conv.sliding, conv.is_channels_last and x.ndim == 4  # those go to cuDNN in eager mode
    if operator is CONVOLUTION:
        fusion.output(fusion.depthwise_conv(first, second, None, *settings), result.stride())
        return fusion, [x, weight]
    if operator is INPUT_GRADIENT:
        fusion.output(fusion.depthwise_conv_input_gradient(first, second, x.shape, *conv.sliding), x.stride())
        return fusion, [result, weight]
    fusion.output(fusion.depthwise_conv_weight_gradient(first, second, weight.shape, *settings))
    return fusion, [result, x]


def _generated_microseconds(conv: Depthwise, operator: object) -> float:
    with in_eager_mode():
        fusion, inputs = alone(conv, operator, conv.tensors("meta"))
        plan = Executor(fusion).plan(inputs, _MEASURED_GPU)
    return planned_microseconds(plan) * (_DYNAMIC_SLOWDOWN if conv.is_dynamic else 1)


def _library_speeds(conv: Depthwise) -> dict[object, _Speed]:
    filters, _, *taps = conv.weight_sizes
    if not conv.is_channels_last:
        return _CHANNELS_FIRST
    if (
        len(taps) == 1
        or max(taps) > _MAX_TUNED_TAPS
        or max(conv.dilation) > 1
        or filters != conv.input_sizes[1]
    ):
        return _CHANNELS_LAST
    return _TUNED if max(conv.stride) == 1 else _TUNED_WITH_STRIDE


def _library_microseconds(conv: Depthwise, operator: object) -> float:
    speed, results = _library_speeds(conv)[operator], math.prod(conv.result_sizes)
    copy = (math.prod(conv.input_sizes) + results) * conv.dtype.itemsize / _BYTES_PER_MICROSECOND
    terms = results * math.prod(conv.weight_sizes[1:])
    return speed.microseconds + max(speed.copies * copy, terms / speed.terms_per_microsecond)


@functools.lru_cache(maxsize=1024)
def is_worth_generating(conv: Depthwise, operator: object) -> bool:
    """Takes the operator of the convolution, or of one of its gradients. float64 was not measured."""
    return conv.dtype != torch.float64 and _generated_microseconds(conv, operator) <= _library_microseconds(
        conv, operator
    )
