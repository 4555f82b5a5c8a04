"""The functions that give views, and those that join or repeat arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from ...._core import Value
from ..array import Traced
from ..memory import Declined, View, core_type
from ..phantoms import miniature, phantom, shape_only
from .registry import rule

if TYPE_CHECKING:
    from ..frontend import Tracer


def _view(
    x: Traced,
    key: tuple[Any, ...],
    replay: Callable[[Any], Any],
    derive: Callable[[Value], Value],
    update: Callable[[Value, Value], Value] | None = None,
) -> Traced:
    return x._viewed(replay(x._phantom), View(key, derive, update, replay))


def as_array(tracer: Tracer, x: Any) -> Traced:
    """Gives an array, also of a scalar, which shares memory with nothing."""
    array = tracer.array(x)
    return tracer.fresh(array._value, (), miniature(array._phantom)) if array._is_scalar else array


@rule(np.transpose)
def _transpose(tracer: Tracer, a: Any, axes: Any = None) -> Traced:
    x, f = tracer.array(a), tracer.fusion
    order = normalize_axis_tuple(range(x.ndim)[::-1] if axes is None else tuple(axes), x.ndim)
    back = np.argsort(order).tolist()
    if x._is_scalar:
        return x
    return _view(
        x,
        ("transpose", order),
        lambda y: y.transpose(order),
        lambda v: f.permute(v, order),
        lambda _, v: f.permute(v, back),
    )


@rule(np.ndarray.transpose)
def _transpose_method(tracer: Tracer, a: Traced, *axes: Any) -> Traced:
    return _transpose(tracer, a, axes[0] if len(axes) == 1 and not isinstance(axes[0], int) else axes or None)


@rule(np.swapaxes)
def _swapaxes(tracer: Tracer, a: Any, axis1: int, axis2: int) -> Traced:
    order = list(range(np.ndim(a)))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return _transpose(tracer, a, order)


@rule(np.reshape)
def _reshape(tracer: Tracer, a: Any, /, shape: Any, order: Any = "C", *, copy: bool | None = None) -> Traced:
    x, f = as_array(tracer, a), tracer.fusion
    sizes = phantom(x.shape, np.uint8).reshape(shape).shape
    if order == "F" or (order == "A" and np.isfortran(x._phantom)):
        return _transpose(tracer, _reshape(tracer, x.T, sizes[::-1], copy=copy))
    if order not in ("C", "A", None) or (not sizes and type(a) is Traced and a._is_scalar):
        raise Declined
    try:
        x._phantom.reshape(sizes, copy=False)
    except ValueError:
        if copy is False:
            raise
        copy = True
    own = x.shape
    return _view(
        x.copy() if copy else x,
        ("reshape", sizes),
        lambda y: y.reshape(sizes),
        lambda value: f.reshape(value, sizes),
        lambda _, value: f.reshape(value, own),
    )


@rule(np.ndarray.reshape)
def _reshape_method(tracer: Tracer, a: Traced, *shape: Any, **options: Any) -> Traced:
    return _reshape(tracer, a, shape[0] if len(shape) == 1 else shape, **options)


@rule(np.ravel)
def _ravel(tracer: Tracer, a: Any, order: Any = "C") -> Traced:
    x = as_array(tracer, a)
    if order == "K":
        return _ravel(tracer, x.transpose(sorted(range(x.ndim), key=lambda axis: -abs(x.strides[axis]))))
    if order == "F" or (order == "A" and np.isfortran(x._phantom)):
        return _ravel(tracer, x.T)
    return _reshape(tracer, x, -1, order, copy=not x.flags.c_contiguous)


@rule(np.ndarray.flatten)
def _flatten(tracer: Tracer, a: Traced, order: Any = "C") -> Any:
    return _ravel(tracer, a, order).copy()


@rule(np.squeeze)
def _squeeze(tracer: Tracer, a: Any, axis: Any = None) -> Traced:
    x = tracer.array(a)
    return x if x._is_scalar and axis is None else _reshape(tracer, x, x._phantom.squeeze(axis).shape)


@rule(np.broadcast_to)
def _broadcast_to(tracer: Tracer, array: Any, shape: Any, subok: bool = False) -> Traced:
    x = as_array(tracer, array)
    sizes = np.broadcast_to(x._phantom, shape).shape
    expand = functools.partial(tracer.fusion.expand, sizes=sizes)
    return _view(x, ("broadcast", sizes), lambda y: np.broadcast_to(y, sizes), expand)


@rule(np.broadcast_arrays)
def _broadcast_arrays(tracer: Tracer, *args: Any, subok: bool = False) -> tuple[Traced, ...]:
    arrays = [as_array(tracer, x) for x in args]
    shape = np.broadcast_shapes(*(x.shape for x in arrays))
    return tuple(x if x.shape == shape else _broadcast_to(tracer, x, shape) for x in arrays)


@rule(sliding_window_view)
def _windows(tracer: Tracer, x: Any, window_shape: Any, axis: Any = None) -> Traced:
    x, f = tracer.array(x), tracer.fusion
    sizes = tuple(np.atleast_1d(window_shape).tolist())
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim, allow_duplicate=True)

    def derive(value: Value) -> Value:
        for along, size in zip(axes, sizes, strict=True):
            value = f.windows(value, along, size)
        return value

    def replay(array: Any) -> Any:
        library = np if isinstance(array, np.ndarray) else xp
        return library.lib.stride_tricks.sliding_window_view(array, sizes, axes)

    xp = tracer.xp
    return _view(x, ("windows", sizes, axes), replay, derive)


@rule(np.diagonal)
def _diagonal(tracer: Tracer, a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Traced:
    x, f = tracer.array(a), tracer.fusion
    shape = x._phantom.diagonal(offset, axis1, axis2).shape
    pair = normalize_axis_tuple((axis1, axis2), x.ndim)
    others = iter(range(x.ndim))
    subscripts = [len(shape) - 1 if axis in pair else next(others) for axis in range(x.ndim)]

    def derive(value: Value) -> Value:
        return f.gather(f.slice(value, pair[offset > 0], abs(offset), None), shape, subscripts)

    return _view(x, ("diagonal", offset, pair), lambda y: y.diagonal(offset, *pair), derive)


def _part(name: str, tracer: Tracer, val: Any) -> Any:
    x, f = tracer.array(val), tracer.fusion
    if x.dtype.kind != "c":
        if name == "real":
            return x
        zeros = tracer.fresh(
            tracer.literal(0, x.dtype), x.shape, x._phantom[()] if x._is_scalar else miniature(x._phantom)
        )
        zeros._phantom.flags.writeable = False
        return zeros

    def update(old: Value, new: Value) -> Value:
        return f.map(
            "make_complex",
            [new if part == name else f.map(f"{part}_part", [old]) for part in ("real", "imag")],
        )

    view = _view(x, (name,), lambda y: getattr(y, name), lambda value: f.map(f"{name}_part", [value]), update)
    return view[()] if x._is_scalar else view


rule(np.real)(functools.partial(_part, "real"))
rule(np.imag)(functools.partial(_part, "imag"))


@rule(np.ndarray.view)
def _view_method(tracer: Tracer, a: Traced, dtype: Any = None) -> Any:
    if dtype is None or np.dtype(dtype) == a.dtype:
        return a[...]
    f, own, other = tracer.fusion, core_type(a.dtype), core_type(dtype)
    f.reinterpret(a._value, other)  # raises for types that kernels do not store alike
    view = _view(
        a,
        ("view", other),
        lambda y: y.view(dtype),
        lambda v: f.reinterpret(v, other),
        lambda _, v: f.reinterpret(v, own),
    )
    return view[()] if a._is_scalar else view


@rule(np.concatenate)
def _concatenate(tracer: Tracer, arrays: Any, /, axis: int | None = 0, **options: Any) -> Traced:
    pieces = [tracer.array(x) for x in arrays]
    if axis is None:
        return _concatenate(tracer, [x.reshape(-1) for x in pieces], **options)
    shape = np.concatenate([shape_only(x.shape) for x in pieces], axis).shape
    model = np.concatenate([miniature(x._phantom) for x in pieces], axis, **options)
    return tracer.fresh(tracer.fusion.cat([tracer.value(x, model.dtype) for x in pieces], axis), shape, model)


@rule(np.roll)
def _roll(tracer: Tracer, a: Any, shift: Any, axis: Any = None) -> Any:
    x = tracer.array(a)
    if axis is None:
        return _roll(tracer, x.ravel(), shift, 0).reshape(x.shape)
    f, value = tracer.fusion, x._value
    for steps, along in np.broadcast(shift, normalize_axis_tuple(axis, x.ndim, allow_duplicate=True)):
        cut, along = int(-steps % max(x.shape[along], 1)), int(along)
        value = f.cat([f.slice(value, along, cut, None), f.slice(value, along, 0, cut)], along)
    return tracer.fresh(value, x.shape, np.empty_like(miniature(x._phantom)))


@rule(np.repeat)
def _repeat(tracer: Tracer, a: Any, repeats: Any, axis: int | None = None) -> Any:
    x = tracer.array(a).ravel() if axis is None else tracer.array(a)
    along, counts = normalize_axis_index(axis or 0, x.ndim), np.asarray(repeats)
    if counts.size != 1:
        return np.take(x, np.repeat(np.arange(x.shape[along]), counts), along)
    before, size, after = x.shape[:along], x.shape[along], x.shape[along + 1 :]
    wide = np.broadcast_to(x.reshape((*before, size, 1, *after)), (*before, size, counts.item(), *after))
    return wide.copy().reshape((*before, size * counts.item(), *after))
