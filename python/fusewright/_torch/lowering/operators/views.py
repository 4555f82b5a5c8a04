"""Operators that rearrange elements in a way that does not depend on data."""

from collections.abc import Sequence
from typing import Any

import torch

from ...._core import Value, op_broadcast_in_dim, op_triangle
from ..context import Context, Operand, Size
from ..registry import Declined, translates
from .terms import integer, positions
from .tracing import decomposes

aten = torch.ops.aten
prims = torch.ops.prims


@translates(
    aten.clone,
    aten.alias,
    aten.alias_copy,
    aten.detach,
    aten.detach_copy,
    aten.lift_fresh,
    aten.lift_fresh_copy,
)
def _same(context: Context, x: Value, **_: Any) -> Value:
    return x


@translates(
    aten.view.default,
    aten.view_copy.default,
    aten._unsafe_view,
    aten._reshape_copy,
    aten.squeeze,
    aten.squeeze_copy,
    aten.unsqueeze,
    aten.unsqueeze_copy,
)
def _reshape(context: Context, x: Value, *_: Any) -> Value:
    return context.fusion.reshape(x, context.shape)


@decomposes(aten.as_strided_copy.default)
def _as_strided_copy(x: torch.Tensor, *window: Any) -> torch.Tensor:
    return x.as_strided(*window).clone(memory_format=torch.contiguous_format)


@translates(aten.resize.default, aten.resize_as.default)
def _resize(context: Context, x: Value, *_: Any, **__: Any) -> Value:
    source, result = context.meta(x), context.result
    if not (source.is_contiguous() and result.is_contiguous()):
        raise Declined  # the elements are taken in the order of memory
    row = context.fusion.reshape(x, [context.scalar(source.numel())])
    resized = context.fusion.pad(row, [0, context.scalar(result.numel() - source.numel())])
    return context.fusion.reshape(resized, context.shape)


@translates(aten.expand, aten.expand_copy)
def _expand(context: Context, x: Value, *_: Any, **__: Any) -> Value:
    return context.fusion.expand(x, context.shape)


@translates(prims.broadcast_in_dim.default)
def _broadcast_in_dim(context: Context, x: Value, sizes: list[Size], places: list[int]) -> Value:
    return op_broadcast_in_dim(context.fusion, x, sizes, places)


@translates(aten.copy.default)
def _copy(context: Context, _: Value, source: Operand, *__: Any) -> Value:
    if isinstance(source, Value) and source.rank > 0 and context.meta(source).device != context.result.device:
        raise Declined
    shape, values = context.shape, context.cast(source, context.dtype)
    if values.rank > len(shape):
        values = context.fusion.squeeze(values, range(values.rank - len(shape)))
    return context.fusion.expand(values, shape)


@translates(aten.permute, aten.permute_copy)
def _permute(context: Context, x: Value, order: list[int]) -> Value:
    return context.fusion.permute(x, order)


@translates(aten.transpose.int, aten.transpose_copy.int, aten.t, aten.t_copy)
def _transpose(context: Context, x: Value, first: int = 0, second: int = -1) -> Value:
    if x.rank < 2:
        return x
    order = list(range(x.rank))
    order[first], order[second] = order[second], order[first]
    return context.fusion.permute(x, order)


@translates(aten.slice.Tensor, aten.slice_copy.Tensor)
def _slice(
    context: Context,
    x: Value,
    axis: int = 0,
    start: Size | None = None,
    stop: Size | None = None,
    step: Size = 1,
) -> Value:
    return context.fusion.slice(x, axis, start, stop, step)


@translates(aten.narrow_copy.default)
def narrow(context: Context, x: Value, axis: int, start: Size, length: Size) -> Value:
    """Takes `length` elements along the axis. A negative start counts from the end."""
    return context.fusion.slice(context.fusion.slice(x, axis, start, None), axis, 0, length)


@translates(aten.select.int, aten.select_copy.int)
def select(context: Context, x: Value, axis: int, index: Size) -> Value:
    """Takes one element along the axis, and drops the axis."""
    return context.fusion.squeeze(narrow(context, x, axis, index, 1), [axis])


@translates(aten.unbind.int, aten.unbind_copy.int)
def _unbind(context: Context, x: Value, axis: int = 0) -> list[Value]:
    return [select(context, x, axis, index) for index in range(len(context.result))]


@translates(
    aten.split.Tensor,
    aten.split_copy.Tensor,
    aten.unsafe_split.Tensor,
    aten.split_with_sizes,
    aten.split_with_sizes_copy,
    aten.unsafe_split_with_sizes,
)
def _split(context: Context, x: Value, _: Any, axis: int = 0) -> list[Value]:
    pieces, start = [], 0
    for piece in context.result:
        stop = start + piece.shape[axis]
        pieces.append(context.fusion.slice(x, axis, context.scalar(start), context.scalar(stop)))
        start = stop
    return pieces


@translates(aten.flip.default, prims.rev.default)
def _flip(context: Context, x: Value, axes: list[int]) -> Value:
    return context.fusion.flip(x, axes)


@translates(aten.unfold.default, aten.unfold_copy.default)
def _unfold(context: Context, x: Value, axis: int, size: Size, step: Size) -> Value:
    return context.fusion.expand(x, [size]) if x.rank == 0 else context.fusion.windows(x, axis, size, step)


@translates(aten.repeat.default)
def _repeat(context: Context, x: Value, repeats: list[Size]) -> Value:
    own = [1] * (len(repeats) - x.rank) + context.shape_of(x)
    spread = context.fusion.reshape(x, [size for kept in own for size in (1, kept)])
    copies = context.fusion.expand(spread, [size for pair in zip(repeats, own, strict=True) for size in pair])
    return context.fusion.reshape(copies, context.shape)


@translates(aten.cat.default)
def _cat(context: Context, pieces: list[Value], axis: int = 0) -> Value:
    # PyTorch passes over tensors of shape [0], whatever the rank of the others.
    kept = [context.cast(piece, context.dtype) for piece in pieces if piece.rank == context.result.dim()]
    return context.fusion.cat(kept, axis if context.result.dim() > 1 else 0)


@translates(aten.stack.default, aten._stack.default)
def _stack(context: Context, pieces: list[Value], axis: int = 0) -> Value:
    fusion = context.fusion
    return fusion.cat(
        [fusion.unsqueeze(context.cast(piece, context.dtype), [axis]) for piece in pieces], axis
    )


@translates(aten.roll.default)
def _roll(context: Context, x: Value, shifts: list[Size], axes: Sequence[int] = ()) -> Value:
    fusion = context.fusion
    rolled = x if axes and x.rank else fusion.reshape(x, [context.scalar(context.result.numel())])
    for shift, axis in zip(shifts, axes or [0], strict=True):
        cut = (-integer(context, shift) % fusion.size(rolled, axis)).value
        rolled = fusion.cat([fusion.slice(rolled, axis, cut, None), fusion.slice(rolled, axis, 0, cut)], axis)
    return fusion.reshape(rolled, context.shape)


@translates(aten.constant_pad_nd.default)
def _pad(context: Context, x: Value, widths: list[Size], fill: Operand = 0) -> Value:
    return context.fusion.pad(x, widths, fill)


@translates(aten.slice_scatter.default, expensive=True)
def _slice_scatter(
    context: Context,
    base: Value,
    update: Value,
    axis: int = 0,
    start: Size | None = None,
    stop: Size | None = None,
    step: Size = 1,
) -> Value:
    return context.fusion.slice_scatter(base, context.cast(update, base.dtype), axis, start, stop, step)


@translates(aten.select_scatter.default, expensive=True)
def _select_scatter(context: Context, base: Value, update: Value, axis: int, index: Size) -> Value:
    start = integer(context, index) % context.fusion.size(base, axis)
    return _slice_scatter(
        context, base, context.fusion.unsqueeze(update, [axis]), axis, start.value, (start + 1).value
    )


def _zeros(context: Context) -> Value:
    return context.fusion.full(context.shape, 0, context.dtype)


@translates(aten.slice_backward.default)
def _slice_backward(context: Context, grad: Value, _: list[Size], *where: Any) -> Value:
    return _slice_scatter(context, _zeros(context), grad, *where)


@translates(aten.select_backward.default)
def _select_backward(context: Context, grad: Value, _: list[Size], axis: int, index: Size) -> Value:
    return _select_scatter(context, _zeros(context), grad, axis, index)


translates(aten.tril.default)(lambda context, x, offset=0: op_triangle(context.fusion, x, offset, False))
translates(aten.triu.default)(lambda context, x, offset=0: op_triangle(context.fusion, x, offset, True))


@translates(aten.diagonal.default, aten.diagonal_copy.default)
def _diagonal(context: Context, x: Value, offset: int = 0, rows: int = 0, columns: int = 1) -> Value:
    corner = context.fusion.slice(x, columns if offset > 0 else rows, abs(offset), None)
    others = [axis for axis in range(x.rank) if axis not in (rows % x.rank, columns % x.rank)]
    subscripts = [others.index(axis) if axis in others else len(others) for axis in range(x.rank)]
    return context.fusion.gather(corner, context.shape, subscripts)


@translates(aten.diagonal_scatter.default, expensive=True)
def _diagonal_scatter(
    context: Context, base: Value, update: Value, offset: int = 0, rows: int = 0, columns: int = 1
) -> Value:
    fusion, rank = context.fusion, base.rank
    # The diagonal starts at index 0 of one axis; padded to that axis's size, it broadcasts over the other.
    along, across = (rows % rank, columns % rank) if offset > 0 else (columns % rank, rows % rank)
    missing = integer(context, context.shape[along]) - fusion.size(update, -1)
    padded = fusion.unsqueeze(fusion.pad(context.cast(update, base.dtype), [0, missing.value]), [-1])
    order = [*(axis for axis in range(rank) if axis not in (along, across)), along, across]
    spread = fusion.permute(padded, [order.index(axis) for axis in range(rank)])
    row, column = (positions(context, context.shape[axis], axis % rank, rank) for axis in (rows, columns))
    return (column - row).eq(offset).where(spread, base).value


@translates(aten.diag_embed.default)
def _diag_embed(context: Context, x: Value, offset: int = 0, rows: int = -2, columns: int = -1) -> Value:
    return _diagonal_scatter(context, _zeros(context), x, offset, rows, columns)


@translates(aten.diagonal_backward.default)
def _diagonal_backward(context: Context, grad: Value, _: list[Size], *where: int) -> Value:
    return _diag_embed(context, grad, *where)
