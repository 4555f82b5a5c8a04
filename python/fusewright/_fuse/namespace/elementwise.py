"""The elementwise functions. Most follow from the table in ir/definition/elementwise.cpp."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ... import _core
from ..._op_table import ARRAY_OPS, function_for
from .calling import call, elementwise
from .dtypes import element_type


def _function(name: str, op: _core.ElementwiseOp) -> Callable[..., Any]:
    return function_for(op, name, lambda *given: elementwise(name, given, {}))


FROM_TABLE: dict[str, Callable[..., Any]] = {name: _function(name, op) for name, op in ARRAY_OPS.items()}
globals().update(FROM_TABLE)


def sign(x: Any, /) -> Any:
    """Gives -1, 0 or 1, or NaN for NaN."""
    return elementwise("sign", [x], {})


def silu(x: Any, /) -> Any:
    """Gives `x * sigmoid(x)`."""
    return elementwise("silu", [x], {})


def square(x: Any, /) -> Any:
    """Gives `x * x`."""
    return elementwise("square", [x], {})


def conj(x: Any, /) -> Any:
    """Gives the complex conjugate."""
    return elementwise("conj", [x], {})


def real(x: Any, /) -> Any:
    """Gives the real part."""
    return elementwise("real", [x], {})


def imag(x: Any, /) -> Any:
    """Gives the imaginary part."""
    return elementwise("imag", [x], {})


def nextafter(x1: Any, x2: Any, /) -> Any:
    """Gives the float that follows x1 in the direction of x2."""
    return elementwise("nextafter", [x1, x2], {})


def gelu(x: Any, /, *, approximate: str = "none") -> Any:
    """Gives x times the normal distribution function of x or, with "tanh", its usual approximation."""
    if approximate not in ("none", "tanh"):
        raise ValueError(f"gelu: approximate must be 'none' or 'tanh', but is {approximate!r}")
    return elementwise("gelu", [x], {"approximate": approximate})


def clip(x: Any, /, min: Any = None, max: Any = None) -> Any:
    """Limits the values to a range. NaN stays NaN."""
    if min is None or max is None:
        return call("clip", x, min, max)
    return elementwise("clip", [x, min, max], {})


def where(condition: Any, x1: Any, x2: Any, /) -> Any:
    """Gives x1 where the condition holds, and x2 elsewhere."""
    return elementwise("where", [condition, x1, x2], {})


def astype(x: Any, dtype: object, /, *, copy: bool = True, device: Any = None) -> Any:
    """Gives the values in this type, which may be any library's."""
    element = element_type(dtype, "astype: dtype")
    place = {} if device is None else {"device": device}
    return (
        call("astype", x, element, copy=copy, **place)
        if hasattr(x, "shape")
        else call("asarray", x, dtype=element, **place)
    )
