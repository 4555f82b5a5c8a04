"""The functions that make arrays: from numbers, from lists, or as copies."""

from __future__ import annotations

import functools
import math
import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from ...numbers import fixed, is_scalar
from ..arguments import mapped, real_of, unknowns
from ..array import Selection, Traced
from ..memory import Declined
from ..phantoms import miniature, shape_only
from .registry import CREATING, TAKING_SELECTIONS, rule
from .ufuncs import small, write

if TYPE_CHECKING:
    from ..frontend import Tracer

_ON_THE_ARGUMENTS_DEVICE = {"device", "like", "subok"}


def _filled(tracer: Tracer, shape: Any, fill: Any, model: Any) -> Traced:
    """`model` makes a miniature of a given shape."""
    sizes = shape_only(mapped(shape, real_of)).shape
    layout = model([min(size, 2) for size in sizes])
    array = tracer.fresh(tracer.literal(0, layout.dtype), sizes, layout)
    write(tracer, array, fill if is_scalar(fill) else tracer.array(fill))
    return array


def _full(
    tracer: Tracer, shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C", **_: Any
) -> Traced:
    element = tracer.array(fill_value).dtype if dtype is None else dtype
    return _filled(tracer, shape, fill_value, lambda sizes: np.empty(sizes, element, order))


def _full_like(
    tracer: Tracer,
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: Any = "K",
    subok: bool = True,
    shape: Any = None,
    **_: Any,
) -> Traced:
    x = tracer.array(a)
    like = functools.partial(np.empty_like, miniature(x._phantom), dtype, order)
    return _filled(tracer, x.shape if shape is None else shape, fill_value, lambda sizes: like(shape=sizes))


def _register_filled(function: Any, like: Any, fill: int) -> None:
    @rule(function)
    def _(tracer: Tracer, shape: Any, dtype: Any = None, *args: Any, **kwargs: Any) -> Traced:
        return _full(tracer, shape, fill, np.dtype(dtype), *args, **kwargs)

    rule(like)(lambda tracer, a, *args, **kwargs: _full_like(tracer, a, fill, *args, **kwargs))


rule(np.full)(_full)
rule(np.full_like)(_full_like)
_register_filled(np.zeros, np.zeros_like, 0)
_register_filled(np.empty, np.empty_like, 0)
_register_filled(np.ones, np.ones_like, 1)


def _positions(tracer: Tracer, count: int) -> Traced:
    return tracer.fresh(tracer.fusion.iota(count), (count,), np.ones(1, np.int64))


@rule(np.arange)
def _arange(
    tracer: Tracer, start: Any = 0, stop: Any = None, step: Any = 1, dtype: Any = None, **_: Any
) -> Any:
    start, stop = (0, start) if stop is None else (start, stop)
    start, stop, step = (x._contents()[()] if type(x) is Traced else fixed(x) for x in (start, stop, step))
    element = (
        np.result_type(*(np.arange(x, x).dtype for x in (start, stop, step)))
        if dtype is None
        else np.dtype(dtype)
    )
    count = max(math.ceil((stop - start) / step), 0)
    first, second = np.array([start, start + step]).astype(element)
    if element.kind not in "iuf" or element.itemsize == 2:
        raise Declined
    return first + _positions(tracer, count).astype(element) * (second - first)


@rule(np.linspace)
def _linspace(
    tracer: Tracer,
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    **options: Any,
) -> Any:
    if (
        np.ndim(start)
        or np.ndim(stop)
        or operator.index(num) < 2
        or options.keys() - _ON_THE_ARGUMENTS_DEVICE
    ):
        raise Declined
    wide = np.linspace(small(start), small(stop), 2).dtype
    first, last = (tracer.array(x).astype(wide) for x in (start, stop))
    positions, step = _positions(tracer, num), (last - first) / (num - bool(endpoint))
    values = positions.astype(wide) * step + first
    values = np.where(positions == num - 1, last, values) if endpoint else values
    if dtype is not None:
        values = (np.floor(values) if np.dtype(dtype).kind in "iu" else values).astype(dtype)
    return (values, step) if retstep else values


@rule(np.eye)
def _eye(
    tracer: Tracer, N: int, M: int | None = None, k: int = 0, dtype: Any = float, order: Any = "C", **_: Any
) -> Any:
    rows, columns = shape_only((N, N if M is None else M)).shape
    return (_positions(tracer, rows)[:, None] + k == _positions(tracer, columns)).astype(dtype, order)


@rule(np.diag)
def _diag(tracer: Tracer, v: Any, k: int = 0) -> Any:
    x = tracer.array(v)
    if x.ndim == 2:
        return np.diagonal(x, k)
    (size,) = x.shape
    by_column = np.pad(x, (max(k, 0), max(-k, 0)))
    return np.where(_eye(tracer, size + abs(k), k=k, dtype=bool), by_column, np.zeros((), x.dtype))


@rule(np.fill_diagonal)
def _fill_diagonal(tracer: Tracer, a: Traced, val: Any) -> None:
    if np.ndim(val):
        raise Declined
    rows, columns = a.shape
    a[_eye(tracer, rows, columns, dtype=bool)] = val


def _copied(tracer: Tracer, x: Traced, model: Any) -> Traced:
    return tracer.fresh(tracer.value(x, model.dtype), x.shape, model)


@rule(np.ndarray.astype)
def _astype(
    tracer: Tracer,
    a: Any,
    dtype: Any,
    order: Any = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> Any:
    if type(a) is Selection:
        return Selection(_astype(tracer, a.whole, dtype), a.mask)
    before = small(a)
    after = before.astype(dtype, order, casting, subok, copy)
    return a if after is before and _has_order(a, order) else _copied(tracer, a, after)


@rule(np.astype)
def _astype_function(tracer: Tracer, x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Any:
    return _astype(tracer, x if type(x) is Selection else tracer.array(x), dtype, copy=copy)


@rule(np.ndarray.copy)
def _copy(tracer: Tracer, a: Any, order: Any = "C") -> Any:
    return _astype(tracer, a, a.dtype, order)


def _has_order(x: Traced, order: Any) -> bool:
    flags = x.flags
    return bool({"C": flags.c_contiguous, "F": flags.f_contiguous, "A": flags.forc}.get(order, True))


@rule(np.array)
def _array(
    tracer: Tracer,
    object: Any,
    dtype: Any = None,
    *,
    copy: Any = True,
    order: Any = "K",
    ndmin: int = 0,
    **options: Any,
) -> Any:
    if options.keys() - _ON_THE_ARGUMENTS_DEVICE or (type(object) is not Traced and not unknowns(object)):
        raise Declined
    x, is_own = tracer.array(object), type(object) is not Traced or object._is_scalar
    if type(copy) is np._CopyMode:
        copy = None if copy is np._CopyMode.IF_NEEDED else bool(copy)
    element = x.dtype if dtype is None else np.dtype(dtype)
    if is_own or copy or element != x.dtype or not _has_order(x, "K" if order == "A" else order):
        if copy is False:
            raise Declined
        x = _copied(tracer, x, np.array(small(x), element, order="C" if is_own and order != "F" else order))
    return x if x.ndim >= ndmin else x.reshape((1,) * (ndmin - x.ndim) + x.shape)


@rule(np.asarray, np.asanyarray)
def _asarray(
    tracer: Tracer, a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None, **options: Any
) -> Any:
    return _array(tracer, a, dtype, copy=copy, order=order, **options)


rule(np.ascontiguousarray)(
    lambda tracer, a, dtype=None: _array(tracer, a, dtype, copy=None, order="C", ndmin=1)
)
rule(np.asfortranarray)(lambda tracer, a, dtype=None: _array(tracer, a, dtype, copy=None, order="F", ndmin=1))

CREATING.update([np.full, np.zeros, np.empty, np.ones, np.arange, np.linspace, np.eye])
TAKING_SELECTIONS.update([np.astype, np.ndarray.astype, np.ndarray.copy])
