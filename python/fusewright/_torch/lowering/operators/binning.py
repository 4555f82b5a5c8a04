"""Operators that total values by bag or by bin."""

import math
from typing import Any, Literal

import torch
from torch import Tensor

from ...._core import DType, Value, op_take
from ...private import is_known
from ..context import Context
from ..registry import Declined, translates
from .terms import Term, integer, positions, widened
from .tracing import decomposes, wide

aten = torch.ops.aten

_SUM, _MEAN, _MAX = range(3)
_DENSE_REDUCTIONS: dict[str, Literal["sum", "amin", "amax"]] = {"sum": "sum", "min": "amin", "max": "amax"}


def _common_bag_size(context: Context, indices: Value, bags: Any) -> int | None:
    """Finds bags of one size, whose offsets `embedding_bag` counts off itself for indices of rank 2."""
    offsets: Any = context.node.args[2]
    if offsets.target is not aten.arange.start_step:
        return None
    start, _, step = (*offsets.args, 1)[:3]
    is_regular = (
        start == 0 and isinstance(step, int) and is_known(bags * step == context.meta(indices).numel())
    )
    return step if is_regular and step > 0 else None


def _splits(context: Context, offsets: Value, bags: Value | int, count: Value) -> Value:
    """Gives the row splits of the bags. The last one runs to the end of the indices."""
    fusion = context.fusion
    starts = integer(context, fusion.slice(offsets, 0, 0, bags))
    is_right = (positions(context, bags) > 0).map("bit_or", starts.eq(0))
    checked = fusion.check(starts.value, is_right.value, "offsets[0] has to be 0")
    return fusion.cat([checked, fusion.expand(count, [1])], 0)


@translates(aten._embedding_bag.default, aten._embedding_bag_forward_only.default, expensive=True)
def _embedding_bag(
    context: Context,
    table: Value,
    indices: Value,
    offsets: Value,
    _scale_gradient: bool = False,
    mode: int = _SUM,
    _sparse: bool = False,
    weights: Value | None = None,
    has_last_offset: bool = False,
    padding: int = -1,
) -> list[Value]:
    fusion, (result, *others) = context.fusion, context.result
    (bags, width), count = context.shape, fusion.size(indices, 0)
    size = _common_bag_size(context, indices, result.shape[0])
    # The backward pass of a max reads positions, and on a CPU the last offset may cut the last bag short.
    needs_positions = mode == _MAX and any(user.args[1] == 3 for user in context.node.users)
    may_end_early = has_last_offset and size is None and result.device.type == "cpu"
    is_empty = is_known(result.numel() == 0) or is_known(context.meta(indices).numel() == 0)
    if needs_positions or may_end_early or is_empty or indices.rank != 1:
        raise Declined
    splits = _splits(context, offsets, bags, count)

    def by_bag(name: str, values: Term) -> Term:
        if size is None:
            return Term(fusion, fusion.segment_reduce(name, values.value, splits, False))
        rows = fusion.reshape(values.value, [bags, size, *fusion.sizes(values.value)[1:]])
        return Term(fusion, fusion.reduce(_DENSE_REDUCTIONS[name], rows, [1], False))

    rows = widened(context, op_take(fusion, table, indices, 0, False))
    if weights is not None:
        rows = rows * widened(context, weights).placed(0, 2)
    is_member = integer(context, indices).ne(padding)
    members = by_bag("sum", is_member.to(DType.int64))
    if padding >= 0:
        rows = is_member.placed(0, 2).where(rows, -math.inf if mode == _MAX else 0)
    if mode == _MAX:
        # PyTorch starts from a bag's first member and takes each that is greater, so only that may be NaN.
        last = integer(context, count) - 1
        first = by_bag("min", is_member.where(positions(context, count), last)).map("min", last)
        leading = Term(fusion, op_take(fusion, rows.value, first.value, 0, False))
        largest = by_bag("max", rows.eq(rows).where(rows, -math.inf))
        totals = (members > 0).placed(0, 2).where(leading.eq(leading).where(largest, leading), 0)
    else:
        totals = by_bag("sum", rows)
    if mode == _MEAN:
        totals = totals / members.map("max", 1).to(totals.dtype).placed(0, 2)

    # The other results serve PyTorch's backward pass. It leaves some empty, or one element longer.
    bag_of = fusion.segment_broadcast(fusion.iota(bags), splits, count)
    found = (bag_of, members.value, fusion.full([bags], 0, DType.int64))
    extras = [_fitted(context, value, like) for value, like in zip(found, others, strict=True)]
    return [fusion.expand(totals.value, [bags, width]), *extras]


def _fitted(context: Context, row: Value, like: torch.Tensor) -> Value:
    missing = integer(context, context.scalar(like.numel())) - context.fusion.size(row, 0)
    return context.fusion.reshape(
        context.fusion.pad(row, [0, missing.value]), [*map(context.scalar, like.shape)]
    )


def _bag_of_each(grad: Tensor, indices: Tensor, offsets: Tensor) -> Tensor | None:
    """Gives each index's bag, or None for what is left to PyTorch. Its own table of those may be empty."""
    bags, count = grad.shape[0], indices.numel()
    may_end_early = grad.is_cpu and not is_known(offsets.numel() == bags)
    if may_end_early or indices.ndim != 1 or is_known(grad.numel() == 0) or is_known(count == 0):
        return None
    starts = offsets[:bags]
    marks = starts.new_zeros(count + 1).index_add(0, starts, torch.ones_like(starts))
    return marks[:count].cumsum(0) - 1


@decomposes(aten._embedding_bag_backward.default)
def _embedding_bag_backward(
    grad: Tensor,
    indices: Tensor,
    offsets: Tensor,
    _bag_of: Tensor,
    _members: Tensor,
    _positions: Tensor,
    rows: int,
    scale_gradient: bool,
    mode: int,
    sparse: bool,
    weights: Tensor | None,
    padding: int = -1,
) -> Any:
    if scale_gradient or sparse or mode == _MAX or (bag_of := _bag_of_each(grad, indices, offsets)) is None:
        return NotImplemented
    shares = wide(grad)
    if mode == _MEAN:
        members = bag_of.new_zeros(grad.shape[0]).index_add(0, bag_of, (indices != padding).long())
        shares = shares / members.clamp(min=1)[:, None]
    updates = shares.index_select(0, bag_of)
    if weights is not None:
        updates = updates * weights[:, None]
    return aten.embedding_dense_backward(updates, indices, rows, padding, False).to(grad.dtype)


@decomposes(aten._embedding_bag_per_sample_weights_backward.default)
def _sample_weights_backward(
    grad: Tensor,
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    _bag_of: Tensor,
    _mode: int,
    padding: int = -1,
) -> Any:
    if (bag_of := _bag_of_each(grad, indices, offsets)) is None:
        return NotImplemented
    products = wide(grad).index_select(0, bag_of) * wide(table.index_select(0, indices))
    return products.sum(1).masked_fill(indices == padding, 0).to(grad.dtype)


@translates(aten.histc.default, expensive=True)
def _histc(context: Context, x: Value, bins: Any = 100, low: Any = 0, high: Any = 0) -> Value:
    # Equal bounds stand for those of the data. PyTorch has the errors, and its own rounding for other types.
    is_fixed = not any(isinstance(number, Value) for number in (bins, low, high))
    if not is_fixed or bins < 1:
        raise Declined
    if x.dtype in (DType.float32, DType.float64):
        limits = torch.finfo(context.result.dtype)
        if not (abs(low) + abs(high)) * limits.eps < high - low < limits.max / 2 / bins:
            raise Declined
        values = widened(context, x)
        place = (values - low) * bins / (widened(context, high) - low)
    elif x.dtype in (DType.int32, DType.int64) and context.result.device.type != "cpu":
        if not (type(low) is type(high) is int and -(2**31) <= low < high < 2**31 and bins < 2**31):
            raise Declined
        values = integer(context, x)  # as a mixture of experts counts its routes
        place = (values - low) * bins // (high - low)
    else:
        raise Declined
    fusion, is_inside = context.fusion, (values >= low) & (values <= high)
    place = place.to(DType.int32).clamp(0, bins - 1)
    dtype = DType.int32 if is_known(context.meta(x).numel() < 2**31) else DType.int64
    return fusion.scatter(fusion.full([bins], 0, dtype), is_inside.to(dtype).value, [place.value], "add")
