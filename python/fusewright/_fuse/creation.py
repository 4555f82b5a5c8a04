"""The functions that make arrays from numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence

from .._core import op_triangle
from . import dtypes, elementwise, operands
from .dtypes import ElementType
from .trace import active_trace, check_broadcasts_to, integer, integers, one_axis
from .traced import Operand, Traced


def _chosen(name: str, dtype: object, default: ElementType) -> ElementType:
    return default if dtype is None else dtypes.element_type(dtype, f"{name}: dtype")


def full(shape: int | Sequence[int], fill_value: Operand, *, dtype: object = None) -> Traced:
    """Gives an array of one value. A float gives float32, and an int gives int64."""
    trace, fill = active_trace("full"), operands.operand("full", fill_value)
    sizes = integers("full", "a size", shape)
    if min(sizes, default=0) < 0:
        raise ValueError(f"full: sizes must be 0 or more, but are {sizes}")
    check_broadcasts_to("full", operands.shape_of(fill), sizes)
    return operands.filled(
        trace, sizes, sizes, fill, _chosen("full", dtype, operands.array("full", fill).dtype)
    )


def zeros(shape: int | Sequence[int], *, dtype: object = None) -> Traced:
    """Gives an array of zeros, by default of float32."""
    return full(shape, 0.0, dtype=dtype)


def ones(shape: int | Sequence[int], *, dtype: object = None) -> Traced:
    """Gives an array of ones, by default of float32."""
    return full(shape, 1.0, dtype=dtype)


def full_like(x: Traced, /, fill_value: Operand, *, dtype: object = None) -> Traced:
    """Gives an array of one value, with the shape and by default the type of x."""
    x, fill = operands.array("full_like", x), operands.operand("full_like", fill_value)
    check_broadcasts_to("full_like", operands.shape_of(fill), x._shape)
    sizes = x._trace.fusion.sizes(x._value)
    return operands.filled(x._trace, sizes, x._shape, fill, _chosen("full_like", dtype, x.dtype))


def zeros_like(x: Traced, /, *, dtype: object = None) -> Traced:
    """Gives zeros, with the shape and by default the type of x."""
    return full_like(x, 0, dtype=dtype)


def ones_like(x: Traced, /, *, dtype: object = None) -> Traced:
    """Gives ones, with the shape and by default the type of x."""
    return full_like(x, 1, dtype=dtype)


def asarray(x: Operand, /, *, dtype: object = None) -> Traced:
    """Gives a traced array as it is, or a number as an array of rank 0."""
    array = operands.array("asarray", x)
    if dtype is None or (array is x and array.dtype == dtype):
        return array
    return elementwise.astype(x, dtype)


def _count_up(name: str, count: int) -> Traced:
    trace = active_trace(name)
    return Traced(trace, trace.fusion.iota(count), (count,))


def arange(start: float, /, stop: float | None = None, step: float = 1, *, dtype: object = None) -> Traced:
    """Gives the numbers from start, or 0, up to but without stop."""
    if stop is None:
        start, stop = 0, start
    if step == 0:
        raise ValueError("arange: step must not be 0")
    bounds = [operands.operand("arange", number) for number in (start, stop, step)]
    wide = dtypes.joined([dtypes.int64, *map(operands.type_of, bounds)])
    count = -int((start - stop) // step) if wide is dtypes.int64 else math.ceil((stop - start) / step)
    values = _count_up("arange", max(count, 0)).astype(wide) * step + start
    return values.astype(_chosen("arange", dtype, operands.default_type(wide)))


def linspace(
    start: Operand, stop: Operand, /, num: int, *, dtype: object = None, endpoint: bool = True
) -> Traced:
    """Gives evenly spaced numbers, by default of float32."""
    count = integer("linspace", "num", num)
    if count < 0:
        raise ValueError(f"linspace: num must be 0 or more, but is {num}")
    steps, positions = max(count - bool(endpoint), 1), _count_up("linspace", count)
    values = positions.astype(dtypes.float64) * ((stop - start) / steps) + start
    return elementwise.where(positions == steps, stop, values).astype(
        _chosen("linspace", dtype, dtypes.float32)
    )


def _triangle(name: str, x: Traced, k: int) -> Traced:
    x = operands.array(name, x)
    one_axis(name, -2, x.ndim)
    kept = op_triangle(x._trace.fusion, x._value, integer(name, "k", k), name == "triu")
    return Traced(x._trace, kept, x._shape)


def tril(x: Traced, /, k: int = 0) -> Traced:
    """Zeroes what lies above diagonal k of the last two axes."""
    return _triangle("tril", x, k)


def triu(x: Traced, /, k: int = 0) -> Traced:
    """Zeroes what lies below diagonal k of the last two axes."""
    return _triangle("triu", x, k)
