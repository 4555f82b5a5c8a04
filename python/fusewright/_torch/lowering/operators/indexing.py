"""Operators that read or write at positions that a tensor gives."""

import math
from functools import partial
from typing import Any

import torch

from ...._core import DType, Value, op_gather, op_index, op_index_put, op_take
from ...private import hint, is_known
from ..context import Context, Operand, Size
from ..registry import Declined, translates
from .checks import convertible
from .terms import Term, integer, positions, term, widened

aten = torch.ops.aten

_COMBINERS = {
    "add": "add",
    "sum": "add",
    "mean": "add",
    "multiply": "mul",
    "prod": "mul",
    "amax": "max",
    "amin": "min",
}
_FILLERS = (aten.full, aten.full_like, aten.new_full, aten.zeros, aten.zeros_like, aten.new_zeros)
# With this many rows for each index, most of an embedding's gradient is zeros.
_MIN_ROWS_PER_INDEX = 3


def _at_least_1d(context: Context, x: Value) -> Value:
    return x if x.rank else context.fusion.reshape(x, [1])


def _along(rank: int, axis: int, index: Value) -> list[int | Value]:
    return [index if other == axis % rank else other for other in range(rank)]


@translates(aten.gather.default)
def _gather(context: Context, x: Value, axis: int, index: Value, **_: Any) -> Value:
    fusion = context.fusion
    if is_known(context.result.numel() == 0):
        return fusion.full(context.shape, 0, context.dtype)
    x, index = _at_least_1d(context, x), _at_least_1d(context, index)
    return fusion.reshape(op_gather(fusion, x, index, axis), context.shape)


@translates(aten.index_select.default)
def _index_select(context: Context, x: Value, axis: int, index: Value) -> Value:
    x, index = _at_least_1d(context, x), _at_least_1d(context, index)
    return context.fusion.reshape(op_take(context.fusion, x, index, axis, False), context.shape)


@translates(aten.embedding.default)
def _embedding(context: Context, table: Value, index: Value, *_: Any) -> Value:
    return op_take(context.fusion, table, index, 0, False)


def _sums_of_few_rows(context: Context, updates: Term, row: Term, index: Value) -> Value:
    """Adds up each row's updates at the place of its last index, so that the table is never held widened."""
    fusion, (rows, width) = context.fusion, context.shape
    count = context.scalar(context.meta(index).numel())
    targets = fusion.reshape(row.value, [count])
    last = fusion.scatter(fusion.full([rows], -1, DType.int64), fusion.iota(count), [targets], "max")
    places = fusion.unsqueeze(fusion.gather(last, [count], [targets]), [-1])
    zeros = fusion.full([count, width], 0, updates.dtype)
    sums = fusion.scatter(zeros, fusion.reshape(updates.value, [count, width]), [places, 1], "add")
    own = Term(fusion, fusion.unsqueeze(last, [-1]))
    found = Term(fusion, fusion.gather(sums, [rows, width], [own.map("max", 0).value, 1]))
    return (own < 0).where(0, found).value


@translates(aten.embedding_dense_backward.default, expensive=True)
def _embedding_backward(
    context: Context, grad: Value, index: Value, rows: Size, padding: Size, by_frequency: bool
) -> Value:
    fusion, updates = context.fusion, widened(context, grad)
    row = integer(context, fusion.unsqueeze(index, [-1]))
    if by_frequency:
        sizes = fusion.sizes(row.value)
        counts = fusion.scatter(
            fusion.full([rows], 0, DType.int32), fusion.full(sizes, 1, DType.int32), [row.value], "add"
        )
        updates = updates / term(context, fusion.gather(counts, sizes, [row.value]), updates.dtype)
    if isinstance(padding, Value) or padding >= 0:
        updates = row.eq(padding).where(0, updates)
    count = context.meta(index).numel()
    is_sparse = is_known(count > 0) and _MIN_ROWS_PER_INDEX * hint(count) <= hint(context.result.shape[0])
    if is_sparse and updates.dtype != context.dtype:
        return _sums_of_few_rows(context, updates, row, index)
    return fusion.scatter(
        fusion.full(context.shape, 0, updates.dtype), updates.value, [row.value, index.rank], "add"
    )


def _is_mask(index: Value | None) -> bool:
    return index is not None and index.dtype in (DType.bool, DType.uint8)


def _check_indices(context: Context, x: Value, indices: list[Value | None]) -> None:
    given, device = [index for index in indices if index is not None], context.meta(x).device
    if not given or any(_is_mask(i) or (i.rank and context.meta(i).device != device) for i in given):
        raise Declined


@translates(aten.index.Tensor, aten._unsafe_index.Tensor)
def _index(context: Context, x: Value, indices: list[Value | None]) -> Value:
    _check_indices(context, x, indices)
    return op_index(context.fusion, x, indices, True)


def _put_under_mask(
    context: Context, x: Value, indices: list[Value | None], values: Value, add: bool
) -> Value:
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    axis, mask = given[0]
    is_single = is_known(context.meta(values).numel() == 1)
    if len(given) > 1 or not is_single or context.meta(mask).device != context.result.device:
        raise Declined
    old, new = widened(context, x), widened(context, context.fusion.reshape(values, []))
    return term(context, mask, DType.bool).placed(axis, x.rank).where(old + new if add else new, old).value


@translates(
    aten.index_put.default, aten._unsafe_index_put.default, aten._index_put_impl.default, expensive=True
)
def _index_put(
    context: Context, x: Value, indices: list[Value | None], values: Value, add: bool = False, *_: Any
) -> Value:
    if any(map(_is_mask, indices)):
        return _put_under_mask(context, x, indices, values, add)
    _check_indices(context, x, indices)
    return op_index_put(context.fusion, x, indices, context.cast(values, x.dtype), "add" if add else "copy")


def _combined(
    context: Context,
    x: Value,
    updates: Value,
    subscripts: list[int | Value],
    how: str | None,
    include_self: bool,
) -> Value:
    """Scatters with one of PyTorch's named reductions."""
    fusion, combine = context.fusion, _COMBINERS[how] if how else "copy"
    if combine == "mul" and context.dtype.is_floating and torch.are_deterministic_algorithms_enabled():
        raise Declined  # a product of floats is the one scatter that always depends on the order of threads
    if how:
        x, updates = widened(context, x).value, widened(context, updates).value
    sizes = fusion.sizes(updates)
    if not include_self:
        reducers: dict[str, Any] = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin"}
        identity = fusion.reduce(reducers[combine], fusion.full([0], 0, x.dtype), [0], False)
        x = fusion.scatter(x, fusion.expand(identity, sizes), subscripts)
    total = Term(fusion, fusion.scatter(x, updates, subscripts, combine))
    if how == "mean":
        start = fusion.full(fusion.sizes(x), int(include_self), DType.int32)
        counts = Term(fusion, fusion.scatter(start, fusion.full(sizes, 1, DType.int32), subscripts, "add"))
        total = total.map("div" if x.dtype.is_floating else "floor_div", counts.map("max", 1).to(x.dtype))
    return fusion.reshape(total.value, context.shape)


def _is_one_hot(context: Context, x: Value, axis: int, index: Value) -> bool:
    """Tells whether a scatter changes one element in each row of a constant."""
    maker = getattr(getattr(context.node.args[0], "target", None), "overloadpacket", None)
    if maker not in _FILLERS or x.rank == 0 or index.rank != x.rank:
        return False
    expected = list(context.result.shape)
    expected[axis] = 1
    return all(is_known(a == b) for a, b in zip(context.meta(index).shape, expected, strict=True))


@translates(
    aten.scatter.src,
    aten.scatter.value,
    aten.scatter.reduce,
    aten.scatter.value_reduce,
    aten.scatter_reduce.two,
    expensive=True,
)
def _scatter(
    context: Context,
    x: Value,
    axis: int,
    index: Value,
    source: Operand,
    reduce: str | None = None,
    include_self: bool = True,
) -> Value:
    if is_known(context.meta(index).numel() == 0):
        return x
    fusion, is_one_hot = context.fusion, reduce in (None, "add") and _is_one_hot(context, x, axis, index)
    x, index = _at_least_1d(context, x), _at_least_1d(context, index)
    sizes, updates = fusion.sizes(index), context.cast(source, x.dtype)
    for other in range(updates.rank):
        updates = fusion.slice(updates, other, 0, sizes[other])
    if not is_one_hot:
        return _combined(
            context, x, fusion.expand(updates, sizes), _along(x.rank, axis, index), reduce, include_self
        )
    # A comparison fuses with its users, where a scatter needs memory. The gather checks the index's range.
    width = fusion.size(x, axis)
    hit = positions(context, width, axis % x.rank, x.rank).eq(
        fusion.gather(fusion.iota(width), sizes, [index])
    )
    return hit.where(context.map("add", x, updates) if reduce else updates, x).value


translates(aten.scatter_add.default, expensive=True)(partial(_scatter, reduce="add"))


@translates(aten.index_copy.default, aten.index_reduce.default, expensive=True)
def _index_reduce(
    context: Context,
    x: Value,
    axis: int,
    index: Value,
    source: Value,
    how: str | None = None,
    include_self: bool = True,
) -> Value:
    x, source = _at_least_1d(context, x), _at_least_1d(context, source)
    placed = integer(context, index).placed(axis % x.rank, x.rank).value
    return _combined(context, x, source, _along(x.rank, axis, placed), how, include_self)


@translates(aten.index_add.default, expensive=True)
def _index_add(
    context: Context, x: Value, axis: int, index: Value, source: Value, alpha: Operand = 1
) -> Value:
    if isinstance(alpha, Value) or alpha != 1:
        source = (widened(context, source) * widened(context, alpha)).value
    return _index_reduce(context, x, axis, index, source, "add")


@translates(aten.index_fill.int_Scalar, aten.index_fill.int_Tensor)
def _index_fill(context: Context, x: Value, axis: int, index: Value, fill: Operand) -> Value:
    fusion = context.fusion
    x, index = _at_least_1d(context, x), _at_least_1d(context, index)
    sizes = fusion.sizes(x)
    sizes[axis] = fusion.size(index, 0)
    subscripts = _along(x.rank, axis, integer(context, index).placed(axis % x.rank, x.rank).value)
    updates = fusion.full(sizes, convertible(context, fill), x.dtype)
    return fusion.reshape(fusion.scatter(x, updates, subscripts, wrap=True), context.shape)


@translates(aten.replication_pad1d_backward, aten.replication_pad2d_backward, aten.replication_pad3d_backward)
def _replication_pad_backward(context: Context, grad: Value, _: Value, widths: list[Size]) -> Value:
    subscripts: list[int | Value] = list(range(grad.rank))
    for axis, before in zip(reversed(range(grad.rank)), widths[::2], strict=False):
        source = positions(context, context.shape_of(grad)[axis], axis, grad.rank) - before
        subscripts[axis] = source.clamp(0, integer(context, context.shape[axis]) - 1).value
    zeros = context.fusion.full(context.shape, 0, context.dtype)
    return _combined(context, zeros, grad, subscripts, "add", True)


def _flat(context: Context, x: Value) -> Value:
    return context.fusion.reshape(x, [context.fusion.count(x, range(x.rank))])


@translates(aten.take.default)
def _take(context: Context, x: Value, index: Value) -> Value:
    return context.fusion.gather(_flat(context, x), context.shape, [index], wrap=True)


@translates(aten.put.default, expensive=True)
def _put(context: Context, x: Value, index: Value, source: Value, add: bool = False) -> Value:
    combine = "add" if add else "copy"
    flat = context.fusion.scatter(
        _flat(context, x), _flat(context, source), [_flat(context, index)], combine, True
    )
    return context.fusion.reshape(flat, context.shape)


def _max_unpool(count: int, context: Context, x: Value, index: Value, *_: Any) -> Value:
    fusion, kept = context.fusion, x.rank - count
    plane = context.scalar(math.prod(context.result.shape[kept:]))
    zeros = fusion.full([*context.shape[:kept], plane], 0, x.dtype)
    return fusion.reshape(fusion.scatter(zeros, x, [*range(kept), index]), context.shape)


translates(aten.max_unpool2d.default, expensive=True)(partial(_max_unpool, 2))
translates(aten.max_unpool3d.default, expensive=True)(partial(_max_unpool, 3))


def _mask_ranks(context: Context, mask: Value, sizes: list[Size]) -> tuple[Term, Term]:
    """Gives a mask, broadcast and flat, and how many of its elements up to each one are set."""
    flat = Term(context.fusion, _flat(context, context.fusion.expand(mask, sizes))).to(DType.bool)
    return flat, Term(context.fusion, context.fusion.scan("add", flat.to(DType.int64).value, 0))


@translates(aten.masked_scatter.default, expensive=True)
def _masked_scatter(context: Context, x: Value, mask: Value, source: Value) -> Value:
    fusion = context.fusion
    chosen, ranks = _mask_ranks(context, mask, context.shape)
    # With a place for rank 0, the source may be empty.
    picked = fusion.gather(
        fusion.pad(_flat(context, source), [1, 0]), fusion.sizes(ranks.value), [ranks.value]
    )
    return fusion.reshape(
        chosen.where(picked, _flat(context, fusion.expand(x, context.shape))).value, context.shape
    )


@translates(aten.masked_scatter_backward.default, expensive=True)
def _masked_scatter_backward(context: Context, grad: Value, mask: Value, _: list[Size]) -> Value:
    fusion = context.fusion
    chosen, ranks = _mask_ranks(context, mask, context.shape_of(grad))
    # What the mask passes over goes to place 0, which is dropped.
    zeros = fusion.full([context.scalar(context.result.numel() + 1)], 0, grad.dtype)
    packed = fusion.scatter(zeros, _flat(context, grad), [chosen.where(ranks, 0).value])
    return fusion.reshape(fusion.slice(packed, 0, 1, None), context.shape)
