"""Activation functions and their gradients."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from ...._core import DType, Value
from ..context import Context, Operand
from ..registry import Declined, translates
from .elementwise import clamp
from .promotion import pointwise, precise
from .rehearsal import probe
from .terms import Like, Term, term, widened
from .tracing import decomposes

aten = torch.ops.aten

# (1 + tanh u) / 2 is sigmoid(2u), and tanh-GELU's 2u is x * (_LINEAR + _CUBIC * x^2).
_LINEAR = 2 * math.sqrt(2 / math.pi)
_CUBIC = _LINEAR * 0.044715


def _slope(gradient: Any, before: tuple[Any, ...], after: tuple[Any, ...], x: torch.Tensor) -> Any:
    return gradient(torch.ones_like(x), *before, x, *after)


# Which branch NaN takes in these gradients differs between releases.
_SLOPES_AT_NAN: dict[Any, Callable[[torch.device], float]] = {
    operator: probe(partial(_slope, operator, before, after), math.nan)
    for operator, before, after in (
        (aten.elu_backward.default, (1, 1, 1, False), ()),
        (aten.hardshrink_backward.default, (), (0.5,)),
        (aten.hardswish_backward.default, (), ()),
        (aten.hardtanh_backward.default, (), (-1, 1)),
        (aten.softshrink_backward.default, (), (0.5,)),
    )
}

translates(aten.relu)(lambda context, x: clamp(context, x, 0))
pointwise(aten.silu)(lambda x: x * x.map("sigmoid"))
pointwise(aten.mish)(lambda x: x * x.map("exp").map("log1p").map("tanh"))
pointwise(aten.sigmoid_backward)(lambda grad, y: grad * (1 - y) * y)
pointwise(aten.tanh_backward)(lambda grad, y: grad * y.fma(-y, 1))
pointwise(aten.threshold, promote=widened)(lambda x, limit, fill: (x <= limit).where(fill, x))
pointwise(aten.threshold_backward, promote=widened)(lambda grad, x, limit: (x <= limit).where(0, grad))
translates(aten.hardtanh)(lambda context, x, low=-1, high=1: clamp(context, x, low, high))
pointwise(aten.hardsigmoid)(lambda x: (x + 3).clamp(0, 6) * (1 / 6))
pointwise(aten.hardsigmoid_backward)(lambda grad, x: (abs(x) < 3).where(grad * (1 / 6), 0))
pointwise(aten.hardswish)(lambda x: x * (x + 3).clamp(0, 6) * (1 / 6))
pointwise(aten.hardshrink, promote=widened)(lambda x, limit=0.5: (abs(x) <= limit).where(0, x))
pointwise(aten.softshrink, promote=widened)(lambda x, limit=0.5: x - x.clamp(-limit, limit))
pointwise(aten.leaky_relu)(lambda x, slope=0.01: (x > 0).where(x, x * slope))
pointwise(aten.leaky_relu_backward)(lambda grad, x, slope, _: (x > 0).where(grad, grad * slope))
pointwise(aten._prelu_kernel)(lambda x, slope: (x > 0).where(x, x * slope))
pointwise(aten._add_relu)(lambda x, y, alpha=1: y.fma(alpha, x).map("max", 0))
pointwise(aten.native_dropout_backward, aten._masked_scale)(lambda x, kept, scale: x * kept * scale)


def _slope_at_nan(context: Context) -> float:
    return _SLOPES_AT_NAN[context.node.target](context.result.device)


@translates(aten.hardtanh_backward.default)
def _hardtanh_backward(context: Context, grad: Value, x: Value, low: Operand, high: Operand) -> Value:
    g, v, least, most = (precise(context, operand) for operand in (grad, x, low, high))
    if _slope_at_nan(context):
        return ((v <= least) | (v >= most)).where(0, g).value
    return ((v > least) & (v < most)).where(g, 0).value


def _mean_slope(context: Context, x: Term, low: Operand, high: Operand) -> Term:
    return ((term(context, low, DType.float64) + term(context, high, DType.float64)) / 2).to(x.dtype)


def rrelu_settings(low: Any = 1 / 8, high: Any = 1 / 3, training: bool = False, generator: Any = None) -> Any:
    """Fills in the defaults."""
    return low, high, training, generator


@translates(aten.rrelu_with_noise_functional.default)
def _rrelu(context: Context, x: Value, noise: Value, *settings: Any) -> tuple[Value, Value]:
    low, high, training, _ = rrelu_settings(*settings)
    if training:
        raise Declined  # random.py has taken it apart, unless PyTorch's generator must draw
    v = widened(context, x)
    return (v > 0).where(v, v * _mean_slope(context, v, low, high)).value, noise


@translates(aten.rrelu_with_noise_backward.default)
def _rrelu_backward(context: Context, grad: Value, x: Value, noise: Value, *settings: Any) -> Value:
    low, high, training, _ = settings
    g = widened(context, grad)
    if training:
        return (g * widened(context, noise)).value
    return (widened(context, x) > 0).where(g, g * _mean_slope(context, g, low, high)).value


def _shrink_backward(operator: Any, grad: torch.Tensor, x: torch.Tensor, limit: float) -> torch.Tensor:
    passes = ~(x.abs() <= limit) if _SLOPES_AT_NAN[operator](x.device) else x.abs() > limit
    return torch.where(passes, grad, 0)


# Tracing cannot keep these whole with symbolic sizes.
for _operator in (aten.hardshrink_backward.default, aten.softshrink_backward.default):
    decomposes(_operator)(partial(_shrink_backward, _operator))


@translates(aten.hardswish_backward.default)
def _hardswish_backward(context: Context, grad: Value, x: Value) -> Value:
    g, v = precise(context, grad), precise(context, x)
    is_curved = ~(v >= 3) if math.isnan(_slope_at_nan(context)) else v < 3
    return (v <= -3).where(0, is_curved.where(g * v.fma(1 / 3, 0.5), g)).value


@pointwise(aten.gelu)
def _gelu(x: Term, approximate: str = "none") -> Term:
    return Term(x.fusion, x.fusion.gelu(x.value, approximate == "tanh"))


@pointwise(aten.gelu_backward)
def _gelu_backward(grad: Term, x: Term, approximate: str = "none") -> Term:
    square = x * x
    if approximate == "tanh":
        gate = (x * square.fma(_CUBIC, _LINEAR)).map("sigmoid")
        return grad * gate.fma(-gate, gate).fma(x * square.fma(3 * _CUBIC, _LINEAR), gate)
    distribution = (x * math.sqrt(0.5)).map("erf").fma(0.5, 0.5)
    # The normal density, with its constant factor in the exponent.
    density = square.fma(-0.5 / math.log(2), -0.5 * math.log2(2 * math.pi)).map("exp2")
    return grad * x.fma(density, distribution)


@pointwise(aten.silu_backward)
def _silu_backward(grad: Term, x: Term) -> Term:
    gate = x.map("sigmoid")
    return grad * gate * x.fma(1 - gate, 1)


@pointwise(aten.mish_backward)
def _mish_backward(grad: Term, x: Term) -> Term:
    gate = x.map("exp").map("log1p").map("tanh")
    return grad * (x * x.map("sigmoid")).fma(gate.fma(-gate, 1), gate)


@pointwise(aten.softplus)
def _softplus(x: Term, beta: Like = 1, limit: Like = 20) -> Term:
    scaled = x * beta
    return (scaled > limit).where(x, scaled.map("exp").map("log1p") / beta)


@pointwise(aten.softplus_backward)
def _softplus_backward(grad: Term, x: Term, beta: Term, limit: Term) -> Term:
    scaled = x * beta
    return (scaled > limit).where(grad, grad * scaled.map("sigmoid"))


@pointwise(aten.elu)
def _elu(x: Term, alpha: Like = 1, scale: Like = 1, input_scale: Like = 1) -> Term:
    return (x > 0).where(x, (x * input_scale).map("expm1") * alpha) * scale


@pointwise(aten.celu)
def _celu(x: Term, alpha: Like = 1) -> Term:
    return (x > 0).where(x, (x / alpha).map("expm1") * alpha)


@translates(aten.elu_backward.default)
def _elu_backward(context: Context, *args: Any) -> Value:
    *operands, is_result, x = args
    g, a, outer, inner, v = (precise(context, operand) for operand in (*operands, x))
    slope = v + a * outer if is_result else (v * inner).map("exp") * (a * outer)
    is_curved = ~(v > 0) if math.isnan(_slope_at_nan(context)) else v <= 0
    return (g * is_curved.where(slope * inner, outer)).value


@translates(aten._prelu_kernel_backward.default)
def _prelu_backward(context: Context, grad: Value, x: Value, slope: Value) -> tuple[Value, Value]:
    g, v, weight = (widened(context, operand) for operand in (grad, x, slope))
    return (v > 0).where(g, g * weight).value, (v > 0).where(0, g * v).value


@translates(aten.log_sigmoid_forward.default)
def _log_sigmoid(context: Context, x: Value) -> tuple[Value, Value]:
    v = widened(context, x)
    small = (-abs(v)).map("exp")
    # Only PyTorch's CPU kernels fill the second result.
    on_host = context.result[0].device.type == "cpu"
    buffer = small.value if on_host else context.fusion.full([0], 0, context.dtype)
    return (v.map("min", 0) - small.map("log1p")).value, buffer


@translates(aten.log_sigmoid_backward.default)
def _log_sigmoid_backward(context: Context, grad: Value, x: Value, _: Value) -> Value:
    return (widened(context, grad) * (-widened(context, x)).map("sigmoid")).value


def _halves(context: Context, x: Value, axis: int) -> tuple[Term, Term]:
    fusion = context.fusion
    middle = context.map("floor_div", fusion.size(x, axis), 2)
    first, second = fusion.slice(x, axis, 0, middle), fusion.slice(x, axis, middle, None)
    return widened(context, first), widened(context, second).map("sigmoid")


@translates(aten.glu.default)
def _glu(context: Context, x: Value, axis: int = -1) -> Value:
    signal, gate = _halves(context, x, axis)
    return (signal * gate).value


@translates(aten.glu_backward.default)
def _glu_backward(context: Context, grad: Value, x: Value, axis: int) -> Value:
    signal, gate = _halves(context, x, axis)
    first = widened(context, grad) * gate
    halves = (first, first * (1 - gate) * signal)
    return context.fusion.cat([half.to(context.dtype).value for half in halves], axis)
