"""The functions that rearrange elements."""

from __future__ import annotations

import math
from collections.abc import Sequence

from .._arrays.base import Shape
from .._core import Value
from . import dtypes, operands
from .trace import Axis, broadcast_shapes, check_broadcasts_to, integer, integers, many_axes, one_axis
from .traced import Traced


def _resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def reshape(x: Traced, /, shape: int | Sequence[int]) -> Traced:
    """Gives the elements, in row-major order, in another shape. One size may be -1."""
    x, asked = operands.array("reshape", x), integers("reshape", "a size", shape)
    count, rest = math.prod(x._shape), math.prod(size for size in asked if size != -1)
    sizes = tuple(count // rest if size == -1 and rest > 0 else size for size in asked)
    if asked.count(-1) > 1 or min(sizes, default=0) < 0 or math.prod(sizes) != count:
        raise ValueError(f"reshape: an array of shape {x._shape} cannot take shape {asked}")
    return x._viewed(sizes, lambda value: x._trace.fusion.reshape(value, asked))


def permute_dims(x: Traced, /, axes: Sequence[int]) -> Traced:
    """Gives the array with its axes in this order."""
    x = operands.array("permute_dims", x)
    order = many_axes("permute_dims", axes, x.ndim)
    if len(order) != x.ndim:
        raise ValueError(f"permute_dims: axes must name all {x.ndim} axes, but is {axes}")
    return x._viewed(tuple(x._shape[k] for k in order), lambda value: x._trace.fusion.permute(value, order))


def matrix_transpose(x: Traced, /) -> Traced:
    """Swaps the last two axes."""
    x = operands.array("matrix_transpose", x)
    return moveaxis(x, -1, one_axis("matrix_transpose", -2, x.ndim))


def moveaxis(x: Traced, source: int | Sequence[int], destination: int | Sequence[int], /) -> Traced:
    """Moves axes to new places, and keeps the others in order."""
    x = operands.array("moveaxis", x)
    moved, places = (many_axes("moveaxis", axes, x.ndim) for axes in (source, destination))
    if len(moved) != len(places):
        raise ValueError(f"moveaxis: each axis needs one place, but got {source} and {destination}")
    order = [axis for axis in range(x.ndim) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return permute_dims(x, order)


def expand_dims(x: Traced, /, axis: int | Sequence[int] = 0) -> Traced:
    """Adds axes of size 1, at these places of the result."""
    x = operands.array("expand_dims", x)
    added = many_axes("expand_dims", axis, x.ndim + len(integers("expand_dims", "axis", axis)))
    shape = list(x._shape)
    for place in sorted(added):
        shape.insert(place, 1)
    return x._viewed(tuple(shape), lambda value: x._trace.fusion.unsqueeze(value, added))


def squeeze(x: Traced, /, axis: Axis = None) -> Traced:
    """Drops axes of size 1, by default all of them."""
    x = operands.array("squeeze", x)
    ones = [k for k, size in enumerate(x.shape) if size == 1] if axis is None else axis
    dropped = many_axes("squeeze", ones, x.ndim)
    if any(x._shape[k] != 1 for k in dropped):
        raise ValueError(f"squeeze: axis {axis} must have size 1, but the shape is {x._shape}")
    shape = tuple(size for k, size in enumerate(x._shape) if k not in dropped)
    return x._viewed(shape, lambda value: x._trace.fusion.squeeze(value, dropped))


def broadcast_to(x: Traced, /, shape: int | Sequence[int]) -> Traced:
    """Repeats the array along new leading axes and those of size 1."""
    x, sizes = operands.array("broadcast_to", x), integers("broadcast_to", "a size", shape)
    if min(sizes, default=0) < 0:
        raise ValueError(f"broadcast_to: sizes must be 0 or more, but are {sizes}")
    check_broadcasts_to("broadcast_to", x._shape, sizes)
    return x._viewed(sizes, lambda value: x._trace.fusion.expand(value, sizes))


def broadcast_arrays(*arrays: Traced) -> tuple[Traced, ...]:
    """Gives the arrays in their common shape."""
    shape = broadcast_shapes(
        "broadcast_arrays", [operands.array("broadcast_arrays", x).shape for x in arrays]
    )
    return tuple(broadcast_to(x, shape) for x in arrays)


def flip(x: Traced, /, axis: Axis = None) -> Traced:
    """Reverses the order along axes, by default all."""
    x = operands.array("flip", x)
    axes = many_axes("flip", axis, x.ndim)
    return x._viewed(x._shape, lambda value: x._trace.fusion.flip(value, axes))


def concat(arrays: Sequence[Traced], /, axis: int | None = 0) -> Traced:
    """Joins arrays along an axis or, with None, flattened."""
    pieces = [operands.array("concat", x) for x in arrays]
    if not pieces:
        raise ValueError("concat: expected at least one array, but got none")
    if axis is None:
        return concat([reshape(x, -1) for x in pieces])
    trace, along = pieces[0]._trace, one_axis("concat", axis, pieces[0].ndim)
    if len({(x.ndim, _resized(x._shape, along, 0)) for x in pieces}) > 1:
        found = ", ".join(str(x._shape) for x in pieces)
        raise ValueError(f"concat: shapes may differ only along axis {axis}, but are {found}")
    dtype = dtypes.joined(x.dtype for x in pieces)
    value = trace.fusion.cat([operands.cast(trace, x._value, dtype) for x in pieces], along)
    return Traced(trace, value, _resized(pieces[0]._shape, along, sum(x._shape[along] for x in pieces)))


def stack(arrays: Sequence[Traced], /, axis: int = 0) -> Traced:
    """Joins arrays of one shape along a new axis."""
    along = integer("stack", "axis", axis)
    return concat([expand_dims(operands.array("stack", x), along) for x in arrays], along)


def unstack(x: Traced, /, axis: int = 0) -> tuple[Traced, ...]:
    """Splits the array along an axis, which the pieces lack."""
    x = operands.array("unstack", x)
    along = one_axis("unstack", axis, x.ndim)
    return tuple(x[(*[slice(None)] * along, k)] for k in range(x.shape[along]))


def _flat_and_back(x: Traced, flat: Traced) -> Traced:
    fusion = x._trace.fusion
    return Traced(x._trace, fusion.reshape(flat._value, fusion.sizes(x._value)), x._shape)


def roll(x: Traced, /, shift: int | Sequence[int], axis: Axis = None) -> Traced:
    """Rotates the elements along axes or, with None, in the flattened array."""
    x = operands.array("roll", x)
    if axis is None:
        return _flat_and_back(x, roll(reshape(x, -1), shift, 0))
    axes, shifts = many_axes("roll", axis, x.ndim), integers("roll", "shift", shift)
    if len(shifts) not in (1, len(axes)):
        raise ValueError(f"roll: each axis needs one shift, but got {shift} for {axis}")
    fusion, value = x._trace.fusion, x._value
    for along, steps in zip(axes, shifts * len(axes), strict=False):
        cut = -steps % max(x.shape[along], 1)
        value = fusion.cat([fusion.slice(value, along, cut, None), fusion.slice(value, along, 0, cut)], along)
    return Traced(x._trace, fusion.map("copy", [value]), x._shape)


def _repeated(name: str, x: Traced, axis: int, times: int, *, each: bool) -> Traced:
    if times < 0:
        raise ValueError(f"{name}: a count must be 0 or more, but is {times}")
    fusion = x._trace.fusion
    sizes: list[Value | int] = list(fusion.sizes(x._value))
    place = axis + each
    wide = fusion.expand(fusion.unsqueeze(x._value, [place]), [*sizes[:place], times, *sizes[place:]])
    sizes[axis] = fusion.map("mul", [sizes[axis], times])
    value = fusion.map("copy", [fusion.reshape(wide, sizes)])
    return Traced(x._trace, value, _resized(x._shape, axis, x._shape[axis] * times))


def repeat(x: Traced, repeats: int, /, axis: int | None = None) -> Traced:
    """Repeats each element a fixed number of times, along an axis or in the flattened array."""
    x = operands.array("repeat", x) if axis is not None else reshape(x, -1)
    along = one_axis("repeat", axis or 0, x.ndim)
    return _repeated("repeat", x, along, integer("repeat", "repeats", repeats), each=True)


def tile(x: Traced, repetitions: int | Sequence[int], /) -> Traced:
    """Repeats the whole array along its last axes."""
    x, counts = operands.array("tile", x), integers("tile", "a count", repetitions)
    x = expand_dims(x, range(len(counts) - x.ndim))
    for axis, times in enumerate(counts, x.ndim - len(counts)):
        x = _repeated("tile", x, axis, times, each=False)
    return x


def diff(x: Traced, /, n: int = 1, axis: int = -1) -> Traced:
    """Gives the differences between neighbours along an axis, `n` times over."""
    x = operands.array("diff", x)
    before = [slice(None)] * one_axis("diff", axis, x.ndim)
    if integer("diff", "n", n) < 0:
        raise ValueError(f"diff: n must be 0 or more, but is {n}")
    for _ in range(n):
        later, earlier = x[(*before, slice(1, None))], x[(*before, slice(-1))]
        x = later != earlier if x.dtype is dtypes.bool else later - earlier
    return x
