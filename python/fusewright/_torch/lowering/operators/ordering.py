"""What can be known of an order without sorting: the k-th value, and a value's place in a sorted list."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from ...._core import DType, Value
from ...private import is_known
from ..context import Context, Operand, Size
from ..registry import Declined, translates
from .bits import bits_of
from .promotion import common_type
from .terms import Term, integer, term, widened

aten = torch.ops.aten

# A pass over the row counts against 2**_DIGIT - 1 thresholds, and so settles this many bits.
_DIGIT = 2
# Past this, comparing with each member costs more than PyTorch's sort.
_MOST_MEMBERS = 256


def _keys(x: Term) -> Term:
    """Gives signed integers in the order of x, with NaN last, that fit in the width of x."""
    width, bits = x.dtype.bits, bits_of(x)
    largest = 2 ** (width - 1) - 1
    if x.dtype.is_floating:
        is_nan = x.to(DType.float64 if width == 64 else DType.float32).is_nan()
        bits = is_nan.where(largest, (bits < 0).where(bits.map("bit_xor", largest), bits))
    elif x.dtype == DType.uint8:
        bits = bits.map("bit_xor", -128)
    return bits.to(DType.int64 if width == 64 else DType.int32)


def _smallest(context: Context, x: Value, axes: Sequence[int], skipped: Term) -> Term:
    """Gives the value that sorting would put after `skipped` others, and keeps the axes.

    Its key is the greatest that has at most so many below it, and is found from the top digit down.
    """
    keys, width = _keys(Term(context.fusion, x)), x.dtype.bits
    counter = DType.int32 if is_known(context.meta(x).numel() < 2**31) else DType.int64
    found, allowed = term(context, -(2 ** (width - 1)), keys.dtype), skipped.to(counter)
    for shift in range(width - _DIGIT, -1, -_DIGIT):
        threshold = found
        for _ in range(2**_DIGIT - 1):
            threshold += 2**shift
            found = ((keys < threshold).to(counter).sum(axes, True) <= allowed).where(threshold, found)
    values = widened(context, x)
    least = -math.inf if x.dtype.is_floating else torch.iinfo(context.meta(x).dtype).min
    return Term(
        context.fusion, context.fusion.reduce("amax", keys.eq(found).where(values, least).value, axes, True)
    )


def _median(context: Context, x: Value, axes: Sequence[int], *, skips_nan: bool) -> Term:
    missing = widened(context, x).is_nan().to(DType.int64).sum(axes, True)
    count = integer(context, context.fusion.count(x, axes))
    middle = ((count - missing - 1).map("max", 0)) // 2
    return _smallest(context, x, axes, middle if skips_nan else (missing > 0).where(count - 1, middle))


def _check_elements(context: Context, x: Value) -> None:
    if x.dtype == DType.bool or is_known(context.meta(x).numel() == 0):
        raise Declined  # PyTorch has the error, or the value that stands for none


def _along(context: Context, x: Value, axis: int) -> list[int]:
    _check_elements(context, x)
    if any(user.args[1:] != (0,) and user.users for user in context.node.users):
        raise Declined  # which of several equal values the index names depends on each device's sort
    return [axis] if x.rank else []


def _median_of_all(context: Context, x: Value, *, skips_nan: bool) -> Value:
    _check_elements(context, x)
    return context.fusion.reshape(_median(context, x, range(x.rank), skips_nan=skips_nan).value, [])


def _median_of_rows(context: Context, x: Value, axis: int, *_: bool, skips_nan: bool) -> tuple[Value, None]:
    median = _median(context, x, _along(context, x, axis), skips_nan=skips_nan)
    return context.fusion.reshape(median.value, context.shape), None


translates(aten.median.default)(partial(_median_of_all, skips_nan=False))
translates(aten.nanmedian.default)(partial(_median_of_all, skips_nan=True))
translates(aten.median.dim)(partial(_median_of_rows, skips_nan=False))
translates(aten.nanmedian.dim)(partial(_median_of_rows, skips_nan=True))


@translates(aten.kthvalue.default)
def _kthvalue(context: Context, x: Value, k: Size, axis: int = -1, *_: bool) -> tuple[Value, None]:
    value = _smallest(context, x, _along(context, x, axis), integer(context, k) - 1)
    return context.fusion.reshape(value.value, context.shape), None


@translates(aten.searchsorted.Tensor, aten.searchsorted.Scalar, expensive=True)
def _searchsorted(
    context: Context,
    bounds: Value,
    x: Operand,
    *,
    right: bool = False,
    side: str | None = None,
    sorter: Value | None = None,
    **_: Any,
) -> Value:
    count, shape = context.shape_of(bounds)[-1], context.shape
    if isinstance(count, Value) or sorter is not None:
        raise Declined  # the steps are unrolled, and PyTorch checks a sorter's range
    dtype = common_type(context, bounds, x)
    sought, table = widened(context, x, dtype), widened(context, bounds, dtype)
    low, high = (Term(context.fusion, context.fusion.full(shape, end, DType.int64)) for end in (0, count))
    for _step in range(count.bit_length()):
        middle = (low + high).map("shift_right", 1)
        subscripts = [*range(bounds.rank - 1), middle.map("min", count - 1).value]
        bound = Term(context.fusion, context.fusion.gather(table.value, shape, subscripts))
        is_after = bound > sought if right or side == "right" else bound >= sought
        low, high = is_after.where(low, (middle + 1).map("min", high)), is_after.where(middle, high)
    return low.value


@translates(aten.bucketize.Tensor, aten.bucketize.Scalar)
def _bucketize(context: Context, x: Operand, bounds: Value, **options: Any) -> Value:
    return _searchsorted(context, bounds, x, **options)


@translates(aten.isin)
def _isin(context: Context, x: Operand, members: Operand, *, invert: bool = False, **_: Any) -> Value:
    is_tensor = isinstance(members, Value) and not members.is_scalar
    count = context.meta(members).numel() if is_tensor else 1
    if not is_known(count <= _MOST_MEMBERS):
        raise Declined
    fusion, dtype = context.fusion, common_type(context, x, members)
    row = widened(context, members, dtype).value
    row = fusion.reshape(row, [context.scalar(count)]) if is_tensor else fusion.expand(row, [1])
    column = fusion.unsqueeze(fusion.expand(widened(context, x, dtype).value, context.shape), [-1])
    hits = Term(fusion, column).eq(row).to(DType.int32).sum([-1])
    return (hits.eq(0) if invert else hits > 0).value
