"""Softmax and the norms. Each widens once, computes in float32 and rounds once.

The reductions are spelled so that ir/passes/online_reductions.h pairs them. A mean is always subtracted
before anything is scaled, since folding it into a shift loses the digits of data that lies far from zero.
"""

import math
from typing import Any

import torch
from torch import Tensor

from ...private import is_known, suggest_memory_format
from .tracing import decomposes, fma, total, wide

aten = torch.ops.aten

_Gradients = tuple[Tensor | None, ...]


def _shifted(x: Tensor, axis: int) -> Tensor:
    v = wide(x)
    return v if is_known(v.numel() == 0) else v - v.amax(axis, keepdim=True)


@decomposes(aten._softmax.default)
def _softmax(x: Tensor, axis: int, half_to_float: bool) -> Tensor:
    terms = _shifted(x, axis).exp()
    y = terms * total(terms, [axis]).reciprocal()
    return (y if half_to_float else y.to(x.dtype)).contiguous()


@decomposes(aten._safe_softmax.default)
def _safe_softmax(x: Tensor, axis: int, dtype: torch.dtype | None = None) -> Tensor:
    x = x.to(dtype or x.dtype)
    y = _softmax(x, axis, False)
    return y if is_known(x.numel() == 0) else y.masked_fill(wide(x).amax(axis, keepdim=True) == -math.inf, 0)


@decomposes(aten._log_softmax.default)
def _log_softmax(x: Tensor, axis: int, half_to_float: bool) -> Tensor:
    shifted = _shifted(x, axis)
    y = shifted - total(shifted.exp(), [axis]).log()
    return (y if half_to_float else y.to(x.dtype)).contiguous()


@decomposes(aten._softmax_backward_data.default)
def _softmax_backward(grad: Tensor, y: Tensor, axis: int, dtype: torch.dtype) -> Tensor:
    g, y = wide(grad), wide(y)
    return (y * (g - total(g * y, [axis]))).to(dtype).contiguous()


@decomposes(aten._log_softmax_backward_data.default)
def _log_softmax_backward(grad: Tensor, y: Tensor, axis: int, dtype: torch.dtype) -> Tensor:
    g = wide(grad)
    return fma(wide(y).exp(), -total(g, [axis]), g).to(dtype).contiguous()


def _statistics_type(x: Tensor, *parameters: Tensor | None) -> torch.dtype:
    """PyTorch's CPU kernels keep narrow statistics unless a parameter is wide."""
    is_narrow = x.device.type == "cpu" and all(p is None or p.dtype == x.dtype for p in parameters)
    return x.dtype if is_narrow else torch.promote_types(x.dtype, torch.float32)


def _split_axes(x: Tensor, normalized: list[int]) -> tuple[list[int], list[int]]:
    first = x.dim() - len(normalized)
    return list(range(first)), list(range(first, x.dim()))


def _moments(v: Tensor, axes: list[int]) -> tuple[Tensor, Tensor]:
    if is_known(v.numel() == 0):
        return total(v, axes), total(v, axes)
    return torch.var_mean(v, axes, correction=0, keepdim=True)


def _parameter_gradient(terms: Tensor, axes: list[int], parameter: Tensor) -> Tensor:
    return total(terms, axes).reshape(parameter.shape).to(parameter.dtype, copy=not axes)


@decomposes(aten.native_layer_norm.default)
def _layer_norm(
    x: Tensor, normalized: list[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    v, kept = wide(x), _statistics_type(x, weight, bias)
    variance, mean = _moments(v, _split_axes(x, normalized)[1])
    rstd = (variance + eps).rsqrt()
    y = fma((v - mean) * rstd, weight, bias)
    return y.to(x.dtype).contiguous(), mean.to(kept).contiguous(), rstd.to(kept).contiguous()


@decomposes(aten.native_layer_norm_backward.default)
def _layer_norm_backward(
    grad: Tensor,
    x: Tensor,
    normalized: list[int],
    mean: Tensor | None,
    rstd: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    wanted: list[bool],
) -> _Gradients:
    """Without a mean, it is the gradient of RMS norm."""
    outer, inner = _split_axes(x, normalized)
    kept = [*x.shape[: len(outer)], *[1] * len(inner)]
    g, rstd = wide(grad), wide(rstd).reshape(kept)
    unit = (wide(x) if mean is None else wide(x) - wide(mean).reshape(kept)) * rstd
    scaled = fma(g, weight, None)
    slope = total(scaled * unit, inner) / -math.prod(normalized)
    shifted = scaled if mean is None else scaled + total(scaled, inner) / -math.prod(normalized)
    # The terms cancel before rstd, which is large for a constant row, can magnify their rounding.
    grad_x = fma(unit, slope, shifted) * rstd
    return (
        grad_x.to(x.dtype).contiguous() if wanted[0] else None,
        _parameter_gradient(g * unit, outer, weight) if wanted[1] and weight is not None else None,
        _parameter_gradient(g, outer, bias) if bias is not None and wanted[2] else None,
    )


@decomposes(aten._fused_rms_norm.default)
def _rms_norm(x: Tensor, normalized: list[int], weight: Tensor | None, eps: float | None) -> Any:
    if not x.is_floating_point():
        return NotImplemented
    v = wide(x)
    squares = (v * v).mean(_split_axes(x, normalized)[1], keepdim=True)
    rstd = (squares + (torch.finfo(v.dtype).eps if eps is None else eps)).rsqrt()
    return fma(v * rstd, weight, None).to(x.dtype).contiguous(), rstd.contiguous()


@decomposes(aten._fused_rms_norm_backward.default)
def _rms_norm_backward(
    grad: Tensor, x: Tensor, normalized: list[int], rstd: Tensor, weight: Tensor | None, wanted: list[bool]
) -> _Gradients:
    return _layer_norm_backward(grad, x, normalized, None, rstd, weight, None, wanted)[:2]


def _like(y: Tensor, x: Tensor) -> Tensor:
    """Gives y the type of x, and its layout if that is channels-last."""
    return y.to(x.dtype).contiguous(memory_format=suggest_memory_format(x))


def _shaped(parameter: Tensor | None, shape: list[int]) -> Tensor | None:
    return None if parameter is None else wide(parameter).reshape(shape)


@decomposes(aten.native_group_norm.default)
def _group_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    batch: int,
    channels: int,
    area: int,
    groups: int,
    eps: float,
) -> tuple[Tensor, ...]:
    by_channel, kept = [groups, channels // groups, 1], _statistics_type(x, weight, bias)
    v = wide(x).reshape(batch, groups, channels // groups, area)
    variance, mean = _moments(v, [2, 3])
    rstd = (variance + eps).rsqrt()
    y = fma(v - mean, fma(rstd, _shaped(weight, by_channel), None), _shaped(bias, by_channel))
    return _like(y.reshape(x.shape), x), *(s.reshape(batch, groups).to(kept) for s in (mean, rstd))


@decomposes(aten.native_group_norm_backward.default)
def _group_norm_backward(
    grad: Tensor,
    x: Tensor,
    mean: Tensor,
    rstd: Tensor,
    weight: Tensor | None,
    batch: int,
    channels: int,
    area: int,
    groups: int,
    wanted: list[bool],
) -> _Gradients:
    shape, by_group = [batch, groups, channels // groups, area], [batch, groups, 1, 1]
    g, rstd = wide(grad).reshape(shape), wide(rstd).reshape(by_group)
    scale = _shaped(weight, [*shape[1:3], 1])
    centred = wide(x).reshape(shape) - wide(mean).reshape(by_group)
    plain, weighted = total(g, [3]), total(g * centred, [3]) * rstd
    share = rstd / -(shape[2] * area)
    slope = total(fma(weighted, scale, None), [2]) * share * rstd
    shift = total(fma(plain, scale, None), [2]) * share
    grad_x = fma(g, fma(rstd, scale, None), fma(centred, slope, shift))
    dtype = x.dtype if weight is None else weight.dtype
    return (
        _like(grad_x.reshape(x.shape), x) if wanted[0] else None,
        weighted.sum(0).reshape(channels).to(dtype) if wanted[1] else None,
        plain.sum(0).reshape(channels).to(dtype) if wanted[2] else None,
    )


def _channel_layout(x: Tensor) -> tuple[list[int], list[int], int]:
    """Gives the axes that batch norm reduces, the shape of its statistics, and the count of each."""
    axes = [0, *range(2, x.dim())]
    return axes, [x.shape[1], *[1] * (x.dim() - 2)], math.prod(x.shape[axis] for axis in axes)


def _normalize_channels(
    x: Tensor, mean: Tensor, rstd: Tensor, weight: Tensor | None, bias: Tensor | None
) -> Tensor:
    _, shape, _ = _channel_layout(x)
    scale = fma(rstd.reshape(shape), _shaped(weight, shape), None)
    return _like(fma(wide(x) - mean.reshape(shape), scale, _shaped(bias, shape)), x)


@decomposes(aten._native_batch_norm_legit_functional.default)
def _batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Any, ...]:
    axes, _, count = _channel_layout(x)
    kept, running = _statistics_type(x, weight, bias, running_mean), [running_mean, running_variance]
    if training:
        variance, mean = (moment.reshape(x.shape[1]) for moment in _moments(wide(x), axes))
        if running_mean is not None and running_variance is not None:
            unbiased = variance * count / (count - 1)
            pairs = ((running_mean, mean), (running_variance, unbiased))
            running = [
                torch.add(new.reshape(old.shape) * momentum, wide(old), alpha=1 - momentum).to(old.dtype)
                for old, new in pairs
            ]
    else:
        assert running_mean is not None and running_variance is not None
        mean, variance = wide(running_mean).flatten().clone(), wide(running_variance).flatten()
    rstd = (variance + eps).rsqrt()
    # In evaluation, only PyTorch's CUDA kernels return the statistics.
    saved = [
        s.to(kept) if training or x.device.type != "cpu" else s.new_zeros(0, dtype=kept) for s in (mean, rstd)
    ]
    return _normalize_channels(x, mean, rstd, weight, bias), *saved, *running


@decomposes(aten._native_batch_norm_legit.no_stats)
def _batch_norm_without_running(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, *settings: Any
) -> tuple[Any, ...]:
    return _batch_norm(x, weight, bias, None, None, *settings)[:3]


@decomposes(aten._native_batch_norm_legit_no_training.default)
def _batch_norm_in_evaluation(*args: Any) -> tuple[Any, ...]:
    *tensors, momentum, eps = args
    return _batch_norm(*tensors, training=False, momentum=momentum, eps=eps)[:3]  # type: ignore[misc]


@decomposes(aten.native_batch_norm_backward.default)
def _batch_norm_backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor | None,
    running_mean: Tensor,
    running_variance: Tensor,
    mean: Tensor,
    rstd: Tensor,
    training: bool,
    eps: float,
    wanted: list[bool],
) -> _Gradients:
    axes, shape, count = _channel_layout(x)
    if not training:
        mean, rstd = running_mean, (wide(running_variance) + eps).rsqrt()
    g, rstd, centred = wide(grad), wide(rstd).reshape(shape), wide(x) - wide(mean).reshape(shape)
    scale = fma(rstd, _shaped(weight, shape), None)
    plain, weighted = total(g, axes), total(g * centred, axes) * rstd
    share = scale / -count
    grad_x = fma(g, scale, fma(centred, weighted * rstd * share, plain * share) if training else None)
    dtype = x.dtype if weight is None else weight.dtype
    return (
        _like(grad_x, x) if wanted[0] else None,
        weighted.reshape(x.shape[1]).to(dtype) if wanted[1] else None,
        plain.reshape(x.shape[1]).to(dtype) if wanted[2] else None,
    )


@decomposes(aten._weight_norm_interface_backward.default)
def _weight_norm_backward(grad: Tensor, v: Tensor, gain: Tensor, norms: Tensor, kept: int) -> _Gradients:
    g, unit = wide(grad), wide(v) / wide(norms)
    along = total(g * unit, [axis for axis in range(v.dim()) if axis != kept])
    return (fma(unit, -along, g) * (wide(gain) / wide(norms))).to(v.dtype), along.to(gain.dtype)
