"""The reductions and norms of neural networks, which the standard lacks."""

from __future__ import annotations

from typing import Any

from .calling import call, delegated
from .dtypes import element_type, finfo, float32
from .elementwise import astype
from .standard import Array, Axis, mean, var


@delegated
def logsumexp(x: Array, /, axis: Axis = None, *, keepdims: bool = False) -> Array:
    """Gives `log(sum(exp(x)))`, without overflow."""


@delegated
def softmax(x: Array, /, axis: int = -1) -> Array:
    """Gives `exp(x)` over its sum along an axis, without overflow."""


@delegated
def log_softmax(x: Array, /, axis: int = -1) -> Array:
    """Gives the logarithm of `softmax`."""


def _widened(x: Array) -> tuple[Array, object]:
    """Gives the array in the type to compute in, and the type of the result."""
    own = element_type(x.dtype)
    result = own if own._core.is_floating else float32
    return astype(x, result._core.compute_type.name, copy=False), result


def _like(parameter: Any, x: Array) -> Any:
    return astype(parameter, x.dtype, copy=False) if getattr(parameter, "ndim", 0) else parameter


def layer_norm(
    x: Array, /, weight: Array = None, bias: Array = None, *, axis: Axis = -1, eps: Any = 1e-5
) -> Array:
    """Gives `(x - mean) / sqrt(var + eps) * weight + bias`. Narrow floats are rounded once, at the end."""
    x, dtype = _widened(x)
    y = (x - mean(x, axis, keepdims=True)) * call("rsqrt", var(x, axis, keepdims=True) + eps)
    y = y if weight is None else y * _like(weight, x)
    return astype(y if bias is None else y + _like(bias, x), dtype, copy=False)


def rms_norm(x: Array, /, weight: Array = None, *, axis: Axis = -1, eps: Any = None) -> Array:
    """Gives `x / sqrt(mean(x**2) + eps) * weight`. The default `eps` is that of float32, or of float64."""
    x, dtype = _widened(x)
    y = x * call("rsqrt", mean(x * x, axis, keepdims=True) + (finfo(x.dtype).eps if eps is None else eps))
    return astype(y if weight is None else y * _like(weight, x), dtype, copy=False)
