"""Reductions, statistics and scans."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ...._core import Value
from ...._warnings import silenced_warnings
from ...numbers import example
from ..array import Selection, Traced
from ..memory import Declined
from .registry import TAKING_SELECTIONS, rule
from .ufuncs import small

if TYPE_CHECKING:
    from ..frontend import Tracer

# For each ufunc: the reducer, and the operation that combines two terms.
COMBINERS: dict[Any, tuple[Any, str]] = {
    np.add: ("sum", "add"),
    np.multiply: ("prod", "mul"),
    np.maximum: ("amax", "max"),
    np.minimum: ("amin", "min"),
}
_ON_BOOLS = {
    np.logical_or: np.maximum,
    np.logical_and: np.minimum,
    np.add: np.maximum,
    np.multiply: np.minimum,
}


def reduced_shape(shape: tuple[int, ...], axis: Any, keepdims: bool) -> tuple[list[int], list[int]]:
    """Gives the axes that are reduced, and the shape of the result."""
    axes = list(range(len(shape)) if axis is None or not shape else normalize_axis_tuple(axis, len(shape)))
    return axes, [1 if k in axes else size for k, size in enumerate(shape) if keepdims or k not in axes]


def _model(function: Callable[..., Any], x: Traced, **options: Any) -> Any:
    with silenced_warnings():  # of a miniature's few degrees of freedom
        return function(small(x), **options)


def _terms(
    tracer: Tracer, a: Any, axis: Any, keepdims: bool, where: Any
) -> tuple[Traced, Any, Traced | None]:
    """Gives an array, the axes to reduce, and a mask of the array's shape or None."""
    if type(a) is not Selection:
        x = tracer.array(a)
        return x, axis, None if where is True else np.broadcast_to(tracer.array(where), x.shape)
    axes, extra = reduced_shape((1,) * a.ndim, axis, False)[0], a.mask.ndim - 1
    if 0 not in axes or where is not True or (keepdims and extra):
        raise Declined
    mask = np.broadcast_to(a.mask.reshape(a.mask.shape + (1,) * (a.ndim - 1)), a.whole.shape)
    return a.whole, (*range(extra), *(k + extra for k in axes)), mask


def _extreme(dtype: Any, *, highest: bool) -> Any:
    if dtype.kind in "iu":
        return np.iinfo(dtype).max if highest else np.iinfo(dtype).min
    return highest if dtype.kind == "b" else math.inf if highest else -math.inf


@rule(np.ufunc.reduce)
def _reduce(
    ufunc: Any,
    tracer: Tracer,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Traced:
    x, axis, mask = _terms(tracer, array, axis, keepdims, where)
    start = {} if initial is None else {"initial": example(initial)}
    model = _model(ufunc.reduce, x, axis=axis, dtype=dtype, keepdims=keepdims, **start)
    (axes, shape), f, element = reduced_shape(x.shape, axis, keepdims), tracer.fusion, model.dtype
    value = tracer.value(x, element)
    if out is not None or (where is not True and initial is None and ufunc.identity is None):
        raise Declined
    if ufunc is np.logaddexp and mask is None and initial is None:
        return tracer.fresh(f.logsumexp(value, axes, keepdims), shape, model)
    like = _ON_BOOLS.get(ufunc, ufunc) if element.kind == "b" else ufunc
    reducer, op = COMBINERS[like]
    if mask is not None:
        neutral = _extreme(element, highest=like is np.minimum) if like.identity is None else like.identity
        value = f.map("where", [tracer.value(mask, bool), value, tracer.literal(neutral, element)])
    value = f.reduce(reducer, value, axes, keepdims)
    if initial is not None:
        value = f.map(op, [value, tracer.value(initial, element)])
    elif mask is not None and ufunc.identity is None:
        value = tracer.check(
            value, f.reduce("amax", tracer.value(mask, bool), axes, keepdims), "nothing is selected"
        )
    return tracer.fresh(value, shape, model)


def _register_total(function: Any, ufunc: Any) -> None:
    @rule(function)
    def _(tracer: Tracer, a: Any, axis: Any = None, *args: Any, **kwargs: Any) -> Any:
        return _reduce(ufunc, tracer, a, axis, *args, **kwargs)


def _register_choice(function: Any, ufunc: Any, dtype: Any = None) -> None:
    @rule(function)
    def _(tracer: Tracer, a: Any, axis: Any = None, *args: Any, **kwargs: Any) -> Any:
        return _reduce(ufunc, tracer, a, axis, dtype, *args, **kwargs)


_register_total(np.sum, np.add)
_register_total(np.prod, np.multiply)
for _function, _ufunc in (
    (np.max, np.maximum),
    (np.amax, np.maximum),
    (np.min, np.minimum),
    (np.amin, np.minimum),
):
    _register_choice(_function, _ufunc)
_register_choice(np.any, np.logical_or, bool)
_register_choice(np.all, np.logical_and, bool)


@rule(np.count_nonzero)
def _count_nonzero(tracer: Tracer, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    if axis is None and not keepdims and tracer.xp is np and type(np.count_nonzero([])) is int:
        raise Declined  # before NumPy 2.3
    return np.sum(
        (a if type(a) is Selection else tracer.array(a)).astype(bool), axis, np.intp, keepdims=keepdims
    )


def _statistic(
    function: Any,
    tracer: Tracer,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    ddof: Any = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    correction: Any = None,
) -> Traced:
    """Is mean, var and std, and their versions that skip NaN."""
    name, f = function.__name__.removeprefix("nan"), tracer.fusion
    x, axis, mask = _terms(tracer, a, axis, keepdims, where)
    model = _model(function, x, axis=axis, dtype=dtype, keepdims=keepdims)
    if out is not None or model.dtype.kind in "iub":
        raise Declined
    axes, shape = reduced_shape(x.shape, axis, keepdims)
    wide = np.result_type(model.dtype, np.complex64 if x.dtype.kind == "c" else np.float32)
    value, ddof = tracer.value(x, wide), ddof if correction is None else correction
    if name != function.__name__ and x.dtype.kind not in "iub":
        mask = ~np.isnan(x) if mask is None else mask & ~np.isnan(x)
    if mask is not None:
        terms = tracer.fresh(value, x.shape, np.ones((), wide))
        result = _masked_statistic(
            terms, mask, tuple(axes), None if name == "mean" else ddof, name != function.__name__
        )
        value = f.reshape(tracer.value(tracer.array(result), np.result_type(result)), shape)
    elif name == "mean":
        value = f.mean(value, axes, keepdims)
    else:
        value = f.var_mean(value, axes, tracer.value(ddof, np.float64), keepdims)[0]
    return tracer.fresh(f.map("sqrt", [value]) if name == "std" else value, shape, model)


def _masked_statistic(x: Any, mask: Any, axes: tuple[int, ...], ddof: Any, skips_nan: bool) -> Any:
    """Gives the mean or, with `ddof`, the variance."""
    count = np.sum(mask, axes, keepdims=True).astype(x.real.dtype)
    mean = np.sum(x, axes, keepdims=True, where=mask) / count
    if ddof is None:
        return mean
    variance = np.sum(np.square(np.abs(x - mean)), axes, keepdims=True, where=mask) / np.maximum(
        count - ddof, 0
    )
    return np.where(count > ddof, variance, np.nan) if skips_nan else variance


def _mean(
    function: Any,
    tracer: Tracer,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Traced:
    return _statistic(function, tracer, a, axis, dtype, out, 0, keepdims, where=where)


def _nan_extreme(function: Any, tracer: Tracer, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    x, ufunc = tracer.array(a), np.maximum if function is np.nanmax else np.minimum
    _model(function, x, axis=axis)
    if x.dtype.kind in "iub":
        return ufunc.reduce(x, axis, keepdims=keepdims)
    is_number = ~np.isnan(x)
    found = ufunc.reduce(
        x, axis, keepdims=keepdims, initial=_extreme(x.dtype, highest=ufunc is np.minimum), where=is_number
    )
    return np.where(is_number.any(axis, keepdims=keepdims), found, np.nan)[()]


def _position(
    function: Any, tracer: Tracer, a: Any, axis: int | None = None, *, keepdims: bool = False
) -> Traced:
    x = tracer.array(a)
    model = _model(function, x, axis=axis, keepdims=keepdims)
    axes, shape = reduced_shape(x.shape, axis, keepdims)
    if not axes:
        raise Declined
    return tracer.fresh(
        tracer.fusion.reduce_pair(function.__name__, x._value, axes, keepdims)[1], shape, model
    )


for _body, _functions in (
    (_mean, (np.mean, np.nanmean)),
    (_statistic, (np.var, np.std, np.nanvar, np.nanstd)),
    (_nan_extreme, (np.nanmax, np.nanmin)),
    (_position, (np.argmax, np.argmin)),
):
    for _function in _functions:
        rule(_function)(functools.partial(_body, _function))


@rule(np.average)
def _average(
    tracer: Tracer,
    a: Any,
    axis: int | None = None,
    weights: Any = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    x = tracer.array(a)
    if weights is None:
        mean = x.mean(axis, keepdims=keepdims)
        return (mean, np.full_like(mean, x.size / mean.size)[()]) if returned else mean
    if returned:
        raise Declined
    w = tracer.array(weights)
    element = np.result_type(_model(np.average, x, axis=axis, weights=small(w)))
    if w.shape != x.shape:
        w = np.moveaxis(w.reshape(x.shape[axis], *[1] * (x.ndim - 1)), 0, axis)
    total = tracer.array(w.sum(axis, element, keepdims=keepdims))
    checked = tracer.check(total._value, tracer.value(total != 0, bool), "the weights sum to zero")
    return np.multiply(x, w, dtype=element).sum(axis, keepdims=keepdims) / tracer.fresh(
        checked, total.shape, small(total)
    )


@rule(np.trace)
def _trace(tracer: Tracer, a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    return np.sum(np.diagonal(tracer.array(a), offset, axis1, axis2), -1, dtype)


@rule(np.ufunc.accumulate)
def _accumulate(ufunc: Any, tracer: Tracer, array: Any, axis: int = 0, dtype: Any = None) -> Traced:
    x = tracer.array(array)
    model = _model(ufunc.accumulate, x, axis=axis, dtype=dtype)
    like = _ON_BOOLS.get(ufunc, ufunc) if model.dtype.kind == "b" else ufunc
    op = "logaddexp" if like is np.logaddexp else COMBINERS[like][1]
    return tracer.fresh(tracer.fusion.scan(op, tracer.value(x, model.dtype), axis), x.shape, model)


def _cumulative(ufunc: Any, tracer: Tracer, a: Any, axis: int | None = None, dtype: Any = None) -> Traced:
    x = tracer.array(a)
    return _accumulate(ufunc, tracer, x.ravel() if axis is None else x, axis or 0, dtype)


rule(np.cumsum)(functools.partial(_cumulative, np.add))
rule(np.cumprod)(functools.partial(_cumulative, np.multiply))


@rule(np.ufunc.reduceat)
def _reduceat(ufunc: Any, tracer: Tracer, array: Any, indices: Any, axis: int = 0, dtype: Any = None) -> Any:
    x, starts = tracer.array(array), tracer.array(indices)
    model = _model(ufunc.reduceat, x, indices=[0], axis=axis, dtype=dtype)
    terms = np.moveaxis(x, normalize_axis_index(axis, x.ndim), 0).astype(model.dtype)
    if starts.ndim != 1 or starts.dtype.kind not in "iu" or model.dtype.kind == "b":
        raise Declined
    name = {np.add: "sum", np.maximum: "max", np.minimum: "min"}[ufunc]
    starts = starts.astype(np.intp)
    splits = np.concatenate([starts, [len(terms)]])
    lengths = splits[1:] - starts
    if not tracer.peek(tracer.array(((lengths >= 0) & (starts >= 0) & (starts < len(terms))).all())):
        raise Declined
    rows: Value = tracer.fusion.segment_reduce(name, terms._value, tracer.value(splits, np.intp), False)
    totals = tracer.fresh(rows, (len(starts), *terms.shape[1:]), np.ones((), model.dtype))
    is_empty = (lengths == 0).reshape(-1, *[1] * (x.ndim - 1))  # NumPy then gives the element at the start
    return np.moveaxis(np.where(is_empty, terms[starts], totals), 0, axis).copy()


TAKING_SELECTIONS.update(
    [
        np.sum,
        np.prod,
        np.max,
        np.amax,
        np.min,
        np.amin,
        np.any,
        np.all,
        np.count_nonzero,
        np.mean,
        np.var,
        np.std,
    ]
)
