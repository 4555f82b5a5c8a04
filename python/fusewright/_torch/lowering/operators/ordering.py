"""Sorts, top-k and the k-th value, and a value's place in a sorted list."""

import math
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch.fx import Node

from ...._core import DType, Value, op_gather
from ...private import hint, is_known
from ..context import Context, Operand, Size
from ..registry import Declined, translates
from ..sort_costs import BLOCK_ROW, Sorting, is_worth_generating
from .promotion import common_type
from .terms import Term, integer, positions, widened

aten = torch.ops.aten

_SHORT_ROW = 1024  # a warp sorts this many elements sooner than a block selects among them
_LONGEST_ROW = 2**30
# Past this, comparing with each member costs more than PyTorch's sort.
_MOST_MEMBERS = 256
# On the CPU, PyTorch sorts longer rows than this, unless a top-k keeps few elements, or a small fraction.
_LONGEST_CPU_ROW = 2**18
_FEW_KEPT = 1024
_MIN_DROPPED_RATIO = 32

_KEEP_VALUES = (aten.view.default, aten._unsafe_view.default, aten.clone.default)
# The position of the index among each operator's arguments.
_CHECKED_INDEX: dict[object, int] = {
    aten.gather: 2,
    aten.scatter: 2,
    aten.scatter_add: 2,
    aten.index_add: 2,
    aten.index_select: 2,
}


def _uses_indices(node: Node) -> bool:
    return any(user.args[1:] != (0,) and user.users for user in node.users)


def _holds_indices(node: Any) -> bool:
    """Says whether the scheduler will know the range of these integers, and so give them narrow keys."""
    for user in node.users:
        place = _CHECKED_INDEX.get(getattr(user.target, "overloadpacket", None))
        if place is not None and user.args[place] is node:
            return True
    if node.target is operator.getitem:
        return node.args[1] == 1 and node.args[0].target in (aten.topk.default, aten.max.dim)
    return node.target is aten.argmax.default or (
        node.target in _KEEP_VALUES and _holds_indices(node.args[0])
    )


def _pytorch_is_quicker(context: Context, x: Value, axis: int) -> bool:
    given = context.meta(x)
    size, kept = hint(given.shape[axis]), hint(context.result[0].shape[axis])
    elements = hint(given.numel())
    if size <= BLOCK_ROW or not elements or not kept:
        return False
    if not given.is_cuda:
        return bool(size > _LONGEST_CPU_ROW and kept > _FEW_KEPT and size < _MIN_DROPPED_RATIO * kept)
    if size > _LONGEST_ROW:
        return True
    key_type = torch.int32 if given.dtype == torch.int64 and _holds_indices(context.node.args[0]) else None
    sorting = Sorting(given.dtype, elements // size, size, kept, _uses_indices(context.node))
    return not is_worth_generating(sorting, key_type or given.dtype)


def _sorted(
    context: Context, x: Value, axis: int, count: Size | None, descending: bool, stable: bool
) -> tuple[Value, Value]:
    if x.rank and _pytorch_is_quicker(context, x, axis):
        raise Declined
    return context.fusion.sort(x, axis, count, descending, stable)


@translates(aten.topk.default, expensive=True)
def _topk(
    context: Context, x: Value, k: Size, axis: int = -1, largest: bool = True, *_: bool
) -> tuple[Value, Value]:
    return _sorted(context, x, axis, k, largest, False)


@translates(aten.sort.default, expensive=True)
def _sort(context: Context, x: Value, axis: int = -1, descending: bool = False) -> tuple[Value, Value]:
    return _sorted(context, x, axis, None, descending, False)


@translates(aten.sort.stable, expensive=True)
def _stable_sort(
    context: Context, x: Value, *, stable: bool | None, dim: int = -1, descending: bool = False
) -> tuple[Value, Value]:
    return _sorted(context, x, dim, None, descending, bool(stable))


def _smallest(
    context: Context, x: Value, axes: Sequence[int], skipped: Term, count: Size | None = None
) -> Term:
    """Gives the value that sorting would put after `skipped` others, and keeps the axes.

    They are one axis or all. `count`, if given, is how many elements the sort keeps. It must exceed
    `skipped`.
    """
    fusion, given = context.fusion, context.meta(x)
    size = math.prod(hint(given.shape[axis]) for axis in axes)
    if size > _LONGEST_ROW:
        raise Declined
    if not axes:
        return widened(context, x)
    if len(axes) > 1:
        in_memory = sorted(axes, key=lambda axis: -hint(given.stride(axis)))
        ones = [1] * (x.rank - 1)
        x = fusion.reshape(fusion.permute(x, in_memory), [context.scalar(given.numel()), *ones])
    axis = axes[0]
    ordered = fusion.sort(x, axis, count, False, False)[0]
    if size > _SHORT_ROW:  # the scheduler finds one gathered value without sorting
        ranks = fusion.expand(skipped.value, [1 if k == axis else fusion.size(x, k) for k in range(x.rank)])
        return widened(context, op_gather(fusion, ordered, ranks, axis))
    values = widened(context, ordered)
    is_found = positions(context, fusion.size(values.value, axis), axis, x.rank).eq(skipped)
    least = -math.inf if x.dtype.is_floating else torch.iinfo(given.dtype).min
    return Term(fusion, fusion.reduce("amax", is_found.where(values, least).value, [axis], True))


def _with_index(
    context: Context, x: Value, axes: Sequence[int], skipped: Term, count: Size | None = None
) -> tuple[Value, Value | None]:
    """Gives that value and, if it is used, the index that a stable sort would give it."""
    fusion, shape = context.fusion, context.shape
    found = _smallest(context, x, axes, skipped, count)
    if not _uses_indices(context.node):
        return fusion.reshape(found.value, shape), None
    if not axes:
        return x, fusion.full(shape, 0, DType.int64)
    values = widened(context, x)
    is_equal = values.eq(found) | (values.is_nan() & found.is_nan())
    below = (~(values >= found) & ~values.is_nan()).to(DType.int64).sum(axes, True)
    equals_so_far = Term(fusion, fusion.scan("add", is_equal.to(DType.int64).value, axes[0]))
    index = (equals_so_far <= skipped - below).to(DType.int64).sum(axes, True).value
    return fusion.reshape(op_gather(fusion, x, index, axes[0]), shape), fusion.reshape(index, shape)


def _middle(context: Context, x: Value, axes: Sequence[int], *, skips_nan: bool) -> Term:
    """Gives how many values come before the median. If a NaN counts, the median is the first one."""
    missing = widened(context, x).is_nan().to(DType.int64).sum(axes, True)
    numbers = integer(context, context.fusion.count(x, axes)) - missing
    middle = (numbers - 1).map("max", 0) // 2
    return middle if skips_nan else (missing > 0).where(numbers, middle)


def _check_elements(context: Context, x: Value) -> None:
    if x.dtype == DType.bool or not is_known(context.meta(x).numel() > 0):
        raise Declined  # PyTorch then raises, or gives its value for no elements


def _along(context: Context, x: Value, axis: int) -> list[int]:
    _check_elements(context, x)
    return [axis % x.rank] if x.rank else []


def _median_of_all(context: Context, x: Value, *, skips_nan: bool) -> Value:
    _check_elements(context, x)
    axes = range(x.rank)
    median = _smallest(context, x, axes, _middle(context, x, axes, skips_nan=skips_nan))
    return context.fusion.reshape(median.value, [])


def _median_of_rows(
    context: Context, x: Value, axis: int, *_: bool, skips_nan: bool
) -> tuple[Value, Value | None]:
    axes = _along(context, x, axis)
    return _with_index(context, x, axes, _middle(context, x, axes, skips_nan=skips_nan))


translates(aten.median.default)(partial(_median_of_all, skips_nan=False))
translates(aten.nanmedian.default)(partial(_median_of_all, skips_nan=True))
translates(aten.median.dim)(partial(_median_of_rows, skips_nan=False))
translates(aten.nanmedian.dim)(partial(_median_of_rows, skips_nan=True))


@translates(aten.kthvalue.default)
def _kthvalue(context: Context, x: Value, k: Size, axis: int = -1, *_: bool) -> tuple[Value, Value | None]:
    return _with_index(context, x, _along(context, x, axis), integer(context, k) - 1, k)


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
