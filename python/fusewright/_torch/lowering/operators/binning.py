"""Operators that total values by bag or by bin."""

import math
from typing import Any, Literal

import torch

from ...._core import DType, Value, op_take
from ...private import is_known
from ..context import Context
from ..registry import Declined, translates
from .terms import Term, integer, positions, widened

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


@translates(aten.histc.default, expensive=True)
def _histc(context: Context, x: Value, bins: Any = 100, low: Any = 0, high: Any = 0) -> Value:
    # Equal bounds stand for those of the data. PyTorch has the errors, and its own rounding for other types.
    is_fixed = not any(isinstance(number, Value) for number in (bins, low, high))
    if x.dtype not in (DType.float32, DType.float64) or not is_fixed or bins < 1:
        raise Declined
    limits = torch.finfo(context.result.dtype)
    if not (abs(low) + abs(high)) * limits.eps < high - low < limits.max / 2 / bins:
        raise Declined
    fusion, values = context.fusion, widened(context, x)
    is_inside = (values >= low) & (values <= high)
    place = ((values - low) * bins / (widened(context, high) - low)).to(DType.int32).clamp(0, bins - 1)
    wide = DType.int32 if is_known(context.meta(x).numel() < 2**31) else DType.int64
    return fusion.scatter(fusion.full([bins], 0, wide), is_inside.to(wide).value, [place.value], "add")
