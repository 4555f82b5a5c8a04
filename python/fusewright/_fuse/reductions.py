"""Reductions, scans, and the norms that are made of them."""

from __future__ import annotations

from collections.abc import Callable

from .. import _core
from .._core import Value
from . import dtypes, elementwise, operands, shapes
from .trace import Axis, integer, many_axes, one_axis
from .traced import Operand, Traced


def _reduced(
    name: str, x: Traced, axis: Axis, keepdims: bool, body: Callable[[Traced, list[int], bool], Value]
) -> Traced:
    x = operands.array(name, x)
    axes = many_axes(name, axis, x.ndim)
    if not axes:
        return Traced(x._trace, body(shapes.expand_dims(x, 0), [0], False), x._shape)
    shape = [1 if k in axes else size for k, size in enumerate(x._shape) if keepdims or k not in axes]
    return Traced(x._trace, body(x, axes, bool(keepdims)), tuple(shape))


def _plain(name: str, x: Traced, axis: Axis, keepdims: bool, dtype: object = None) -> Traced:
    element = None if dtype is None else dtypes.element_type(dtype, f"{name}: dtype")._core

    def body(x: Traced, axes: list[int], keep: bool) -> Value:
        value = operands.floating(x) if name == "mean" else x._value
        return _core.op_reduce(x._trace.fusion, name, value, axes, keep, element)

    return _reduced(name, x, axis, keepdims, body)


def sum(x: Traced, /, axis: Axis = None, *, dtype: object = None, keepdims: bool = False) -> Traced:
    """Adds up along axes, by default all. Integers give int64, and narrow floats are added in float32."""
    return _plain("sum", x, axis, keepdims, dtype)


def prod(x: Traced, /, axis: Axis = None, *, dtype: object = None, keepdims: bool = False) -> Traced:
    """Multiplies along axes, by default all. Types are as for `sum`."""
    return _plain("prod", x, axis, keepdims, dtype)


def mean(x: Traced, /, axis: Axis = None, *, keepdims: bool = False) -> Traced:
    """Averages along axes, by default all. Integers give float32."""
    return _plain("mean", x, axis, keepdims)


def max(x: Traced, /, axis: Axis = None, *, keepdims: bool = False) -> Traced:
    """Gives the largest values along axes, by default all. NaN counts as the largest."""
    return _plain("max", x, axis, keepdims)


def min(x: Traced, /, axis: Axis = None, *, keepdims: bool = False) -> Traced:
    """Gives the smallest values along axes, by default all. NaN counts as the smallest."""
    return _plain("min", x, axis, keepdims)


def argmax(x: Traced, /, axis: int | None = None, *, keepdims: bool = False) -> Traced:
    """Gives the position of the first largest value along an axis, or in the flattened array."""
    return _plain("argmax", x, axis, keepdims)


def argmin(x: Traced, /, axis: int | None = None, *, keepdims: bool = False) -> Traced:
    """Gives the position of the first smallest value along an axis, or in the flattened array."""
    return _plain("argmin", x, axis, keepdims)


def any(x: Traced, /, axis: Axis = None, *, keepdims: bool = False) -> Traced:
    """Tells whether some value along the axes is not zero."""
    return _plain("any", x, axis, keepdims)


def all(x: Traced, /, axis: Axis = None, *, keepdims: bool = False) -> Traced:
    """Tells whether no value along the axes is zero."""
    return _plain("all", x, axis, keepdims)


def count_nonzero(x: Traced, /, axis: Axis = None, *, keepdims: bool = False) -> Traced:
    """Counts the values along the axes that are not zero."""
    return sum(elementwise.astype(x, dtypes.bool), axis, keepdims=keepdims)


def logsumexp(x: Traced, /, axis: Axis = None, *, keepdims: bool = False) -> Traced:
    """Gives `log(sum(exp(x)))`, without overflow."""
    return _plain("logsumexp", x, axis, keepdims)


def _spread(name: str, x: Traced, axis: Axis, correction: float, keepdims: bool) -> Traced:
    def body(x: Traced, axes: list[int], keep: bool) -> Value:
        trace, value = x._trace, operands.floating(x)
        freedom = operands.converted(trace, operands.operand(name, correction), dtypes.float64)
        wide = _core.op_var(trace.fusion, value, axes, freedom, keep)
        result = trace.fusion.map("sqrt", [wide]) if name == "std" else wide
        return operands.cast(trace, result, dtypes.of_core(value.dtype))

    return _reduced(name, x, axis, keepdims, body)


def var(x: Traced, /, axis: Axis = None, *, correction: float = 0, keepdims: bool = False) -> Traced:
    """Gives the variance. Its divisor is the count less `correction`, where PyTorch's default is 1."""
    return _spread("var", x, axis, correction, keepdims)


def std(x: Traced, /, axis: Axis = None, *, correction: float = 0, keepdims: bool = False) -> Traced:
    """Gives the square root of `var`."""
    return _spread("std", x, axis, correction, keepdims)


def vecdot(x1: Traced, x2: Traced, /, *, axis: int = -1) -> Traced:
    """Gives the dot products along an axis."""
    return sum(elementwise.FROM_TABLE["multiply"](x1, x2), integer("vecdot", "axis", axis))


def _scanned(name: str, op: str, x: Traced, axis: int | None, dtype: object, with_initial: bool) -> Traced:
    x = operands.array(name, x)
    if axis is None and x.ndim > 1:
        raise ValueError(f"{name}: an array of rank {x.ndim} needs an axis")
    trace, along = x._trace, one_axis(name, axis or 0, x.ndim)
    usual = x.dtype if x.dtype._category == dtypes.FLOATING else dtypes.int64
    element = usual if dtype is None else dtypes.element_type(dtype, f"{name}: dtype")
    value = trace.fusion.scan(op, operands.cast(trace, x._value, element), along)
    if not with_initial:
        return Traced(trace, value, x._shape)
    padded = trace.fusion.pad(value, [0, 0] * (x.ndim - 1 - along) + [1, 0], int(op == "mul"))
    return Traced(trace, padded, tuple(size + (k == along) for k, size in enumerate(x._shape)))


def cumulative_sum(
    x: Traced, /, axis: int | None = None, *, dtype: object = None, include_initial: bool = False
) -> Traced:
    """Gives the running sums along an axis, after a 0 if `include_initial`."""
    return _scanned("cumulative_sum", "add", x, axis, dtype, include_initial)


def cumulative_prod(
    x: Traced, /, axis: int | None = None, *, dtype: object = None, include_initial: bool = False
) -> Traced:
    """Gives the running products along an axis, after a 1 if `include_initial`."""
    return _scanned("cumulative_prod", "mul", x, axis, dtype, include_initial)


def softmax(x: Traced, /, axis: int = -1) -> Traced:
    """Gives `exp(x)` over its sum along an axis, without overflow."""
    x = operands.array("softmax", x)
    along = one_axis("softmax", axis, x.ndim)
    return Traced(x._trace, x._trace.fusion.softmax(operands.floating(x), along), x._shape)


def log_softmax(x: Traced, /, axis: int = -1) -> Traced:
    """Gives the logarithm of `softmax`."""
    x = operands.array("log_softmax", x)
    along = one_axis("log_softmax", axis, x.ndim)
    return Traced(x._trace, x._trace.fusion.log_softmax(operands.floating(x), along), x._shape)


def _parameter(name: str, x: Traced, parameter: Operand | None) -> Value | None:
    if parameter is None:
        return None
    checked = operands.operand(name, parameter)
    if isinstance(checked, Traced):
        operands.check_keeps_shape(name, checked, x)
    return operands.converted(x._trace, checked, operands.type_of(checked))


def layer_norm(
    x: Traced,
    /,
    weight: Traced | None = None,
    bias: Traced | None = None,
    *,
    axis: Axis = -1,
    eps: Operand = 1e-5,
) -> Traced:
    """Gives `(x - mean) / sqrt(var + eps) * weight + bias`. Narrow floats are rounded once, at the end."""
    x = operands.array("layer_norm", x)
    scale, shift, epsilon = (_parameter("layer_norm", x, each) for each in (weight, bias, eps))
    axes = many_axes("layer_norm", axis, x.ndim)
    result = x._trace.fusion.layer_norm(operands.floating(x), axes, scale, shift, epsilon or 0.0)[0]
    return Traced(x._trace, result, x._shape)


def rms_norm(
    x: Traced, /, weight: Traced | None = None, *, axis: Axis = -1, eps: Operand | None = None
) -> Traced:
    """Gives `x / sqrt(mean(x**2) + eps) * weight`. The default `eps` is that of float32, or of float64."""
    x = operands.array("rms_norm", x)
    scale, epsilon = (_parameter("rms_norm", x, each) for each in (weight, eps))
    axes = many_axes("rms_norm", axis, x.ndim)
    return Traced(x._trace, x._trace.fusion.rms_norm(operands.floating(x), axes, scale, epsilon)[0], x._shape)
