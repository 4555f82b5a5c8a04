"""Operators that make a tensor from numbers."""

from functools import partial
from typing import Any

import torch

from ...._core import DType, Value
from ...private import hint
from ..context import Context, Operand, Size
from ..registry import Declined, translates
from .terms import Term, integer, positions, term

aten = torch.ops.aten
prims = torch.ops.prims


def _filled(fill: Operand, context: Context, *_: Any, **__: Any) -> Value:
    return context.fusion.full(context.shape, fill, context.dtype)


translates(aten.ones.default, aten.ones_like.default, aten.new_ones.default)(partial(_filled, 1))
translates(
    aten.zeros.default,
    aten.zeros_like.default,
    aten.new_zeros.default,
    aten.zero.default,
    aten._efficientzerotensor.default,
    aten.empty.memory_format,
    aten.empty_like.default,
    aten.empty_permuted.default,
    aten.new_empty.default,
)(partial(_filled, 0))


@translates(aten.empty_strided.default, aten.new_empty_strided.default)
def _empty_strided(context: Context, *_: Any, **__: Any) -> Value:
    span = 1
    for size, stride in sorted(
        zip(context.result.shape, context.result.stride(), strict=True), key=lambda axis: hint(axis[1])
    ):
        if hint(size) > 1 and hint(stride) < hint(span):
            raise Declined  # its elements may share memory, so no kernel can store them
        span += (size - 1) * stride
    return _filled(0, context)


@translates(
    aten.full.default, aten.full_like.default, aten.new_full.default, aten.scalar_tensor.default, aten.fill
)
def _full(context: Context, *args: Any, **_: Any) -> Value:
    return _filled(args[-1], context)


@translates(aten.arange.start_step, aten.range.step, aten.range.default)
def _arange(context: Context, start: Operand, _: Operand, step: Operand = 1, **__: Any) -> Value:
    count = context.shape[0]
    if not isinstance(start, Value) and not isinstance(step, Value) and (start, step) == (0, 1):
        return context.fusion.iota(count)
    # PyTorch's CPU kernel counts in float64, and its CUDA kernel in the computing type.
    real = DType.float64 if context.result.device.type == "cpu" else context.dtype.compute_type
    dtype = real if context.dtype.is_floating else DType.int64
    steps = positions(context, count).to(dtype)
    return steps.fma(term(context, step, dtype), term(context, start, dtype)).value


@translates(aten.arange.default, aten.arange.start)
def _arange_by_one(context: Context, *bounds: Operand, **_: Any) -> Value:
    return _arange(context, bounds[0] if len(bounds) == 2 else 0, bounds[-1])


@translates(prims.iota.default)
def _iota(context: Context, count: Size, start: Size, step: Size, **_: Any) -> Value:
    return _arange(context, start, count, step)


def _evenly_spaced(context: Context, start: Operand, stop: Operand, count: Size) -> Term:
    if context.dtype == DType.bool:
        raise Declined
    ends = dtype = context.dtype.compute_type
    if not dtype.is_floating:  # truncation shows the type in which each device's kernel computes
        dtype = DType.float64 if context.result.device.type == "cpu" else DType.float32
    first, last = term(context, start, ends).to(dtype), term(context, stop, ends).to(dtype)
    at, gaps = positions(context, count), integer(context, count) - 1
    step = (last - first) / gaps.map("max", 1).to(dtype)
    # Measured from the nearer end, so that both ends are exact.
    return (at * 2 < gaps.map("max", 1)).where(
        at.to(dtype).fma(step, first), (at - gaps).to(dtype).fma(step, last)
    )


@translates(aten.linspace)
def _linspace(context: Context, *args: Any, **_: Any) -> Value:
    return _evenly_spaced(context, *args).value


@translates(aten.logspace)
def _logspace(
    context: Context, start: Operand, stop: Operand, count: Size, base: Operand = 10.0, **_: Any
) -> Value:
    exponents = _evenly_spaced(context, start, stop, count)
    return term(context, base, exponents.dtype).map("pow", exponents).value


def _lower_triangle(at: Term, columns: Term, offset: Term) -> tuple[Term, Term]:
    """Gives the row and column of the at-th element: rows grow by one until they are full."""
    top = (-offset).map("max", 0)
    shortest = (offset + top + 1).map("min", columns)

    def before(row: Term) -> Term:
        return row * (shortest * 2 + row - 1) // 2

    odd = (shortest * 2 - 1).to(DType.float64)
    row = (((odd * odd + at.to(DType.float64) * 8).map("sqrt") - odd) / 2).to(DType.int64)
    # The root was rounded.
    row += (before(row + 1) <= at).to(DType.int64) - (before(row) > at).to(DType.int64)
    row = row.map("min", columns - shortest)
    rest, width = at - before(row), columns.map("max", 1)
    return top + row + rest // width, rest % width


def _triangle_indices(
    upper: bool, context: Context, rows: Size, columns: Size, offset: Size = 0, **_: Any
) -> Value:
    height, width, shift, count = (integer(context, n) for n in (rows, columns, offset, context.shape[1]))
    at = positions(context, context.shape[1])
    if upper:  # the lower triangle, turned by half a circle
        row, column = _lower_triangle(count - 1 - at, width, width - height - shift)
        row, column = height - 1 - row, width - 1 - column
    else:
        row, column = _lower_triangle(at, width, shift)
    return positions(context, 2, 0, 2).eq(0).where(row, column).value


translates(aten.tril_indices.default)(partial(_triangle_indices, False))
translates(aten.triu_indices.default)(partial(_triangle_indices, True))


@translates(aten.eye.default, aten.eye.m)
def _eye(context: Context, *_: Size, **__: Any) -> Value:
    rows, columns = context.shape
    return positions(context, rows, 0, 2).eq(positions(context, columns)).value
