"""`x[index]`, read and written, and the functions that pick or place by an array of indices."""

from __future__ import annotations

import functools
import operator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ...._core import Fusion, Value, op_index, op_index_put
from ...numbers import example, fixed, is_scalar
from ..arguments import unknowns
from ..array import Selection, Traced
from ..memory import Declined, View
from ..phantoms import phantom, shape_only
from .reductions import COMBINERS
from .registry import TAKING_SELECTIONS, rule
from .ufuncs import write

if TYPE_CHECKING:
    from ..frontend import Tracer

_WHOLE = slice(None)


def _item(tracer: Tracer, given: Any) -> list[Any]:
    """Gives an int, a slice, None, an ellipsis or traced arrays. A constant mask becomes its positions."""
    if given is None or given is ...:
        return [given]
    if type(given) is slice:
        bounds = (given.start, given.stop, given.step)
        return [slice(*(None if bound is None else operator.index(fixed(bound)) for bound in bounds))]
    if is_scalar(given):
        if isinstance(given, bool | np.bool_):
            raise Declined
        shape_only((1,))[0 if isinstance(given, int | np.integer) else fixed(given)]  # raises for a float
        return [operator.index(given)]
    is_empty = type(given) in (list, tuple) and not given
    array = tracer.array(np.empty(0, np.intp) if is_empty else given)
    if array.dtype == bool and not array.ndim:
        raise Declined
    return [array]


def _with_masks(index: Any) -> list[Any]:
    """Turns `x[np.nonzero(mask)]` into `x[mask]`."""
    parts = list(index) if type(index) is tuple else [index]
    mask = parts[0].mask if parts and type(parts[0]) is Selection else None
    leading = [x.axis if type(x) is Selection and x.mask is mask else None for x in parts]
    if mask is not None and leading[: mask.ndim] == [*range(mask.ndim)]:
        parts[: mask.ndim] = [mask]
    return parts


@rule(np.nonzero, np.ndarray.nonzero)
def _nonzero(tracer: Tracer, a: Any) -> tuple[Selection, ...]:
    """Gives positions that can serve only as an index, or as what a mask selects."""
    mask = tracer.array(a).astype(bool)
    if not mask.ndim or mask._known is not None:
        raise Declined
    grids = tracer.dispatch(np.indices, [mask.shape], {"sparse": True})
    return tuple(Selection(np.broadcast_to(grid, mask.shape), mask, axis) for axis, grid in enumerate(grids))


def _items(tracer: Tracer, x: Traced, index: Any) -> tuple[list[Any], Any]:
    """Gives an item for each axis and a None for each new axis, and what NumPy makes of the index."""
    items = [item for given in _with_masks(index) for item in _item(tracer, given)]
    real = tuple(item if type(item) is not Traced else _index_like(item) for item in items)
    is_basic = not any(type(item) is Traced and not item._is_scalar for item in items)
    model = (x._phantom if is_basic else shape_only(x.shape))[real]
    named = sum(item.ndim if _is_mask(item) else item is not None and item is not ... for item in items)
    gap = next((k for k, item in enumerate(items) if item is ...), len(items))
    if named == x.ndim and 0 < gap < len(items) - 1 and not is_basic:
        raise Declined  # even an empty ellipsis parts the arrays beside it
    items[gap : gap + 1] = [_WHOLE] * (x.ndim - named)
    parts = [
        map(tracer.known, item._known.nonzero()) if _is_mask(item) and item._known is not None else [item]
        for item in items
    ]
    return [item for part in parts for item in part], model


def _index_like(item: Traced) -> Any:
    if item._known is not None:
        return item._known
    return item._phantom[()] if item._is_scalar else item._phantom


def _is_mask(item: Any) -> bool:
    return type(item) is Traced and bool(item.dtype == bool)


def _sliced(tracer: Tracer, x: Traced, items: list[Any]) -> Traced:
    """Takes integers, slices and new axes."""
    f, index = tracer.fusion, (*items, ...)
    layout = x._phantom[index]
    cuts = [
        (axis, item, item + 1 or None, 1)
        if type(item) is int
        else (axis, item.start, item.stop, item.step or 1)
        for axis, item in enumerate(item for item in items if item is not None)
        if item != _WHOLE
    ]
    dropped = [
        axis for axis, item in enumerate(item for item in items if item is not None) if type(item) is int
    ]
    added = [
        axis for axis, item in enumerate(item for item in items if type(item) is not int) if item is None
    ]

    def layers(value: Value) -> list[Value]:
        found = [value]
        for cut in cuts:
            found.append(f.slice(found[-1], *cut))
        return found

    def update(base: Value, new: Value) -> Value:
        new = f.unsqueeze(f.squeeze(new, added), dropped)
        for layer, cut in reversed(list(zip(layers(base), cuts, strict=False))):
            new = f.slice_scatter(layer, new, *cut)
        return new

    def derive(value: Value) -> Value:
        return f.unsqueeze(f.squeeze(layers(value)[-1], dropped), added)

    return x._viewed(layout, View(repr(items), derive, update, operator.itemgetter(index)))


def _picks(tracer: Tracer, x: Traced, items: list[Any]) -> tuple[Traced, list[Value | None]]:
    """Applies the slices and new axes. Beside an array, an integer is an array of rank 0."""
    is_pick = [type(item) in (int, Traced) for item in items]
    base = _sliced(tracer, x, [_WHOLE if picks else item for item, picks in zip(items, is_pick, strict=True)])
    indices: list[Value | None] = []
    for item, picks, size in zip(items, is_pick, base.shape, strict=True):
        index = tracer.value(tracer.array(item), np.intp) if picks else None
        if index is not None and tracer.xp is not np:  # CuPy wraps around
            index = tracer.fusion.map("remainder", [index, max(size, 1)])
        if index is not None and unknowns(item):
            tracer.risks.append((index, -size, size - 1))
        indices.append(index)
    return base, indices


def _mask_of(items: list[Any]) -> Traced | None:
    """Gives the mask of an index such as `[mask]` or `[mask, 1:, 0]`. Any other with a mask is declined."""
    if not any(map(_is_mask, items)):
        return None
    if not _is_mask(items[0]) or any(type(item) is Traced for item in items[1:]):
        raise Declined
    mask: Traced = items[0]
    return mask


@rule(operator.getitem)
def _get(tracer: Tracer, x: Traced, index: Any) -> Any:
    items, model = _items(tracer, x, index)
    if (mask := _mask_of(items)) is not None:
        return Selection(_sliced(tracer, x, [*[_WHOLE] * mask.ndim, *items[1:]]).copy(), mask.copy())
    f, arrays = tracer.fusion, [item for item in items if type(item) is Traced]
    is_element = not isinstance(model, np.ndarray)
    one = np.ones((), x.dtype)[() if is_element else ...]
    if not arrays:
        result = _sliced(tracer, x, items)
    else:
        base, indices = _picks(tracer, x, items)
        pick = functools.partial(_pick, f, indices)
        if not all(item._is_scalar for item in arrays):
            return tracer.fresh(pick(base._value), model.shape, one)
        # Still a view, though of a place that is not yet known.
        places = tuple(index for index in indices if index is not None)
        replay = functools.partial(_at_places, [index is not None for index in indices])
        view = View(
            tuple(indices), pick, lambda old, new: op_index_put(f, old, indices, new, "copy"), replay, places
        )
        result = base._viewed(np.asarray(model), view)
    gives_scalars = tracer.xp is np or tracer.depth > 1  # CuPy gives a view of one element
    is_copied = x._is_scalar or (is_element and gives_scalars)
    return tracer.fresh(result._value, result.shape, one) if is_copied else result


def _at_places(is_picked: list[bool], real: Any, *places: Any) -> Any:
    numbers = map(int, places)
    return real[(*(next(numbers) if picks else _WHOLE for picks in is_picked), ...)]


def _pick(fusion: Fusion, indices: list[Value | None], value: Value) -> Value:
    return op_index(fusion, value, indices, True)


def _source(tracer: Tracer, target: Traced, value: Any) -> Any:
    """Gives what is assigned, as a number or an array."""
    if is_scalar(value):
        small = np.empty(1, target.dtype)
        small[0] = example(value)  # raises for what the type cannot hold
        return value if value is not example(value) else small[0]
    return tracer.array(value)


@rule(operator.setitem)
def _set(tracer: Tracer, x: Traced, index: Any, value: Any) -> None:
    if x._is_scalar:
        raise TypeError(f"'numpy.{x.dtype.name}' object does not support item assignment")
    items, model = _items(tracer, x, index)
    masks = [k for k, item in enumerate(items) if _is_mask(item)]
    if masks:
        return _set_masked(tracer, x, items, masks[0], value)
    source = _source(tracer, x, value)
    if any(type(item) is Traced for item in items):
        return _put(tracer, x, items, np.shape(model), source, "copy")
    target = _sliced(tracer, x, items)
    is_itself = type(source) is Traced and source._storage is x._storage and source._value is target._value
    return None if is_itself else write(tracer, target, source)  # as at the end of `x[a:b] += y`


def _set_masked(tracer: Tracer, x: Traced, items: list[Any], place: int, value: Any) -> None:
    mask, others = items[place], [*items[:place], *items[place + 1 :]]
    if any(type(item) not in (slice, int) for item in others):
        raise Declined
    target = _sliced(tracer, x, [*items[:place], *[_WHOLE] * mask.ndim, *items[place + 1 :]])
    trailing = sum(type(item) is slice for item in items[place + 1 :])
    if type(value) is Selection:
        source = value.with_mask_of(mask)
        if place or value.ndim != trailing + 1:
            raise Declined
    else:
        source = _source(tracer, x, value)
        if np.ndim(source) > (0 if any(type(item) is int for item in others) else trailing):
            raise Declined
    write(tracer, target, source, mask.reshape(mask.shape + (1,) * trailing))


def _put(tracer: Tracer, x: Traced, items: list[Any], shape: tuple[int, ...], source: Any, op: str) -> None:
    updates = tracer.fresh(tracer.literal(0, x.dtype), shape, phantom((), x.dtype))
    write(tracer, updates, source)
    base, indices = _picks(tracer, x, items)
    base._assign(op_index_put(tracer.fusion, base._value, indices, updates._value, op))


@rule(np.ufunc.at)
def _at(ufunc: Any, tracer: Tracer, a: Traced, indices: Any, b: Any) -> None:
    items, model = _items(tracer, a, indices)
    if any(map(_is_mask, items)) or np.result_type(a, b if is_scalar(b) else tracer.array(b)) != a.dtype:
        raise Declined
    source = _source(tracer, a, b)
    if ufunc is np.subtract:
        ufunc, source = np.add, np.negative(tracer.array(source).astype(a.dtype))
    _put(tracer, a, items, np.shape(model), source, COMBINERS[ufunc][1])


@rule(np.take)
def _take(tracer: Tracer, a: Any, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Any:
    x = tracer.array(a).ravel() if axis is None else tracer.array(a)
    along, positions = normalize_axis_index(axis or 0, x.ndim), tracer.array(indices)
    if positions.dtype.kind not in "iu" or mode not in ("raise", "wrap", "clip"):
        raise Declined
    if mode != "raise":
        positions = positions.astype(np.intp)
        positions = positions % x.shape[along] if mode == "wrap" else positions.clip(0, x.shape[along] - 1)
    picked = x[(*[_WHOLE] * along, positions)]
    return picked.copy() if type(picked) is Traced and picked._storage is x._storage else picked


TAKING_SELECTIONS.update([operator.getitem, operator.setitem])
