"""`x[index]`, read and written, and the functions that pick by an array of indices."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, TypeAlias

from .._core import Value, op_index, op_take_along_axis
from . import dtypes, elementwise, operands, shapes
from .trace import broadcast_shapes, check_broadcasts_to, integer, one_axis, refuse
from .traced import Operand, Traced

_Item: TypeAlias = int | slice | Traced | None
_WHOLE = slice(None)


def _indices(name: str, given: object) -> Traced:
    indices = operands.array(name, given)
    if indices.dtype is dtypes.bool:
        refuse(
            "cannot pick by a mask, since the result's size would depend on its values",
            "Keep the shape with fusewright.where(mask, x, 0).",
        )
    if indices.dtype._category != dtypes.INTEGER:
        raise TypeError(f"{name}: indices must be integers, but have dtype {indices.dtype.name}")
    return indices


def _item(given: Any) -> _Item:
    if given is None:
        return None
    if isinstance(given, slice):
        bounds = (given.start, given.stop, given.step)
        return slice(*(None if bound is None else integer("index", "a bound", bound) for bound in bounds))
    if getattr(given, "ndim", 0) > 0 or isinstance(given, Traced):
        return _indices("index", given)
    if isinstance(given, bool) or not hasattr(given, "__index__"):
        raise TypeError(f"an index must be an int, a slice, None, ... or a traced array, but is {given!r}")
    return integer("index", "it", given)


def _items(x: Traced, index: Any) -> list[_Item]:
    """Gives an item for each axis of x, and a None for each new axis."""
    given = list(index) if isinstance(index, tuple) else [index]
    gaps = [k for k, item in enumerate(given) if item is Ellipsis]
    named = sum(item is not None for item in given) - len(gaps)
    if len(gaps) > 1:
        raise IndexError("an index may have only one ellipsis")
    if named > x.ndim:
        raise IndexError(f"an array of rank {x.ndim} takes at most {x.ndim} indices, but got {named}")
    gap = gaps[0] if gaps else len(given)
    given[gap : gap + 1] = [_WHOLE] * (x.ndim - named)
    return [_item(item) for item in given]


def _sliced(x: Traced, items: list[_Item]) -> Traced:
    """Applies all but the arrays, whose axes stay whole."""
    fusion = x._trace.fusion
    cuts: list[tuple[int, int | None, int | None, int]] = []
    dropped, added = [], []
    shape: list[int] = []
    axes = iter(enumerate(x._shape))
    for item in items:
        if item is None:
            added.append(len(shape))
            shape.append(1)
            continue
        axis, size = next(axes)
        if isinstance(item, int):
            if not -size <= item < size:
                raise IndexError(f"index {item} is out of range for axis {axis} of shape {x._shape}")
            cuts.append((axis, item, item + 1 or None, 1))
            dropped.append(axis)
        elif isinstance(item, slice) and item != _WHOLE:
            shape.append(len(range(size)[item]))
            cuts.append((axis, item.start, item.stop, item.step or 1))
        else:
            shape.append(size)

    def layers(value: Value) -> list[Value]:
        found = [value]
        for cut in cuts:
            found.append(fusion.slice(found[-1], *cut))
        return found

    def update(base: Value, new: Value) -> Value:
        new = fusion.unsqueeze(fusion.squeeze(new, added), dropped)
        for layer, cut in reversed(list(zip(layers(base), cuts, strict=False))):
            new = fusion.slice_scatter(layer, new, *cut)
        return new

    return x._viewed(
        tuple(shape),
        lambda value: fusion.unsqueeze(fusion.squeeze(layers(value)[-1], dropped), added),
        update,
    )


def _place_of_picks(axes: Collection[int]) -> int:
    """The indices' axes take the place of those that they pick along or, if these lie apart, come first."""
    return min(axes) if max(axes) - min(axes) + 1 == len(axes) else 0


def _gathered(x: Traced, picks: dict[int, Traced]) -> Traced:
    shape = [size for axis, size in enumerate(x._shape) if axis not in picks]
    first = _place_of_picks(picks)
    shape[first:first] = broadcast_shapes("index", [indices._shape for indices in picks.values()])
    indices = [picks[axis]._value if axis in picks else None for axis in range(x.ndim)]
    return Traced(x._trace, op_index(x._trace.fusion, x._value, indices, True), tuple(shape))


def get_item(x: Traced, index: Any) -> Traced:
    """Gives `x[index]`."""
    x = operands.array("index", x)
    items = _items(x, index)
    left = [item for item in items if not isinstance(item, int)]
    picks = {axis: item for axis, item in enumerate(left) if isinstance(item, Traced)}
    # PyTorch applies integers first, and NumPy counts them among the arrays.
    as_in_numpy = [k for k, item in enumerate(items) if isinstance(item, int | Traced)]
    has_axes = any(indices.ndim for indices in picks.values())
    if has_axes and _place_of_picks(picks) != _place_of_picks(as_in_numpy):
        refuse(
            "NumPy and PyTorch order the axes differently when a slice lies between an integer and an array",
            "Index in two steps, as in x[0][:, indices].",
        )
    return _gathered(_sliced(x, items), picks) if picks else _sliced(x, items)


def set_item(x: Traced, index: Any, given: Operand) -> None:
    """Does `x[index] = given`, for slices, or for a mask and one value."""
    x, value = operands.array("index", x), operands.operand("assignment", given)
    if isinstance(index, Traced) and index.dtype is dtypes.bool and not operands.shape_of(value):
        if index._shape != x._shape[: index.ndim]:
            raise IndexError(f"a mask of shape {index._shape} does not fit an array of shape {x._shape}")
        fusion = x._trace.fusion
        fusion.expect_sizes(index._value, fusion.sizes(x._value)[: index.ndim], "the mask")
        mask = shapes.expand_dims(index, range(index.ndim, x.ndim))
        return set_item(x, ..., elementwise.where(mask, elementwise.astype(value, x.dtype), x))
    items = _items(x, index)
    if any(isinstance(item, Traced) for item in items):
        refuse("cannot assign by an array of indices", "Scatter with FusionDefinition or torch.compile.")
    target = _sliced(x, items)
    check_broadcasts_to("assignment", operands.shape_of(value), target._shape)
    sizes = x._trace.fusion.sizes(target._value)
    return target._assign(operands.filled(x._trace, sizes, target._shape, value, x.dtype)._value)


def take(x: Traced, indices: Traced, /, axis: int | None = None) -> Traced:
    """Picks along an axis, or in the flattened array. A negative index counts from the end."""
    x = operands.array("take", x) if axis is not None else shapes.reshape(x, -1)
    return _gathered(x, {one_axis("take", axis or 0, x.ndim): _indices("take", indices)})


def take_along_axis(x: Traced, indices: Traced, /, axis: int = -1) -> Traced:
    """Picks along an axis, with indices of their own for each position along the other axes."""
    name = "take_along_axis"
    x, indices = operands.array(name, x), _indices(name, indices)
    if indices.ndim != x.ndim:
        raise ValueError(
            f"{name}: indices must have rank {x.ndim}, as x has, but have shape {indices._shape}"
        )
    along = one_axis(name, axis, x.ndim)
    others = tuple(1 if k == along else size for k, size in enumerate(x._shape))
    shape = broadcast_shapes(name, [others, indices._shape])
    return Traced(x._trace, op_take_along_axis(x._trace.fusion, x._value, indices._value, along, True), shape)
