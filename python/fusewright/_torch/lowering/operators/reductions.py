"""Reductions and scans."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal, TypeAlias

import torch

from ...._core import DType, Value
from ...recurrence import LINEAR_RECURRENCE
from ..context import Context, Operand
from ..registry import Declined, translates
from .terms import Term, positions, widened

aten = torch.ops.aten

_Axes: TypeAlias = Sequence[int] | int | None
_Reducer: TypeAlias = Literal["sum", "prod", "amin", "amax"]
_Finder: TypeAlias = Literal["argmin", "argmax"]


def _named(x: Value, axes: _Axes) -> Sequence[int]:
    """ATen takes no axes to mean all."""
    return [axes] if isinstance(axes, int) else axes or range(x.rank)


def _plain(
    reducer: _Reducer, context: Context, x: Value, axes: _Axes = None, keep: bool = False, **_: Any
) -> Value:
    return context.fusion.reduce(reducer, widened(context, x).value, _named(x, axes), keep)


def _logical(reducer: _Reducer, context: Context, x: Value, axes: _Axes = None, keep: bool = False) -> Value:
    named = [] if isinstance(axes, Sequence) and not axes else _named(x, axes)
    return context.fusion.reduce(reducer, context.cast(x, DType.bool), named, keep)


def _extreme(
    finder: _Finder, context: Context, x: Value, axis: int | None = None, keep: bool = False
) -> tuple[Value, Value]:
    return context.fusion.reduce_pair(finder, x, _named(x, axis), keep)


translates(aten.sum.default, aten.sum.dim_IntList)(partial(_plain, "sum"))
translates(aten.prod.default, aten.prod.dim_int)(partial(_plain, "prod"))
translates(aten.amax.default, aten.max.default)(partial(_plain, "amax"))
translates(aten.amin.default, aten.min.default)(partial(_plain, "amin"))
translates(aten.any.default, aten.any.dim, aten.any.dims, aten._is_any_true)(partial(_logical, "amax"))
translates(aten.all.default, aten.all.dim, aten.all.dims, aten._is_all_true)(partial(_logical, "amin"))
_max = translates(aten.max.dim)(partial(_extreme, "argmax"))
_min = translates(aten.min.dim)(partial(_extreme, "argmin"))
translates(aten.argmax.default)(lambda *args: _max(*args)[1])
translates(aten.argmin.default)(lambda *args: _min(*args)[1])


@translates(aten.aminmax.default, aten._aminmax)
def _aminmax(
    context: Context, x: Value, dim: int | None = None, keepdim: bool = False
) -> tuple[Value, Value]:
    axes = _named(x, dim)
    return context.fusion.reduce("amin", x, axes, keepdim), context.fusion.reduce("amax", x, axes, keepdim)


@translates(aten.mean.default, aten.mean.dim)
def _mean(context: Context, x: Value, axes: _Axes = None, keep: bool = False, **_: Any) -> Value:
    return context.fusion.mean(widened(context, x).value, _named(x, axes), keep)


@translates(aten.nansum.default)
def _nansum(context: Context, x: Value, axes: _Axes = None, keep: bool = False, **_: Any) -> Value:
    terms = widened(context, x, x.dtype).is_nan().where(0, widened(context, x))
    return terms.sum(_named(x, axes), keep).value


@translates(aten.count_nonzero.default, aten.count_nonzero.dim_IntList)
def _count_nonzero(context: Context, x: Value, axes: _Axes = None) -> Value:
    return widened(context, context.cast(x, DType.bool)).sum(_named(x, axes)).value


@translates(aten.dot.default, aten.vdot.default)
def _dot(context: Context, x: Value, y: Value) -> Value:
    return (widened(context, x) * widened(context, y)).sum([0]).value


@translates(aten.var_mean.correction)
def _var_mean(
    context: Context, x: Value, axes: _Axes = None, correction: Operand | None = None, keepdim: bool = False
) -> tuple[Value, Value]:
    wide = widened(context, x).value
    return context.fusion.var_mean(wide, _named(x, axes), 1 if correction is None else correction, keepdim)


@translates(aten.std_mean.correction)
def _std_mean(context: Context, *args: Any, **kwargs: Any) -> tuple[Value, Value]:
    variance, mean = _var_mean(context, *args, **kwargs)
    return context.map("sqrt", variance), mean


translates(aten.var.correction)(lambda *args, **kwargs: _var_mean(*args, **kwargs)[0])
translates(aten.std.correction)(lambda *args, **kwargs: _std_mean(*args, **kwargs)[0])


@translates(aten.logsumexp.default)
def _logsumexp(context: Context, x: Value, axes: _Axes, keep: bool = False) -> Value:
    return context.fusion.logsumexp(widened(context, x).value, _named(x, axes), keep)


@translates(
    aten.linalg_vector_norm.default,
    aten.norm.Scalar,
    aten.norm.ScalarOpt_dim,
    aten.norm.ScalarOpt_dtype,
    aten.norm.ScalarOpt_dim_dtype,
)
def _norm(
    context: Context, x: Value, order: Operand | None = 2, axes: _Axes = None, keep: bool = False, **_: Any
) -> Value:
    if isinstance(order, Value):
        raise Declined
    v, named = widened(context, x), _named(x, axes)
    if order is None or order == 2:
        return (v * v).sum(named, keep).map("sqrt").value
    if math.isinf(order):
        return context.fusion.reduce("amax" if order > 0 else "amin", abs(v).value, named, keep)
    if order == 0:
        return v.ne(0).to(v.dtype).sum(named, keep).value
    powers = Term(context.fusion, context.fusion.power(abs(v).value, order))
    return context.fusion.power(powers.sum(named, keep).value, 1 / order)


def sum_of_powers(context: Context, x: Value, order: Operand = 2, *_: Any, **__: Any) -> Value:
    """Gives a norm of all the elements, without its root."""
    powers = context.fusion.power(abs(widened(context, x)).value, order)
    return context.fusion.reduce("sum", powers, range(x.rank), False)


@translates(aten.dist.default)
def _dist(context: Context, x: Value, y: Value, order: Operand = 2) -> Value:
    return _norm(context, (widened(context, x) - widened(context, y)).value, order)


def _scan(combine: str, context: Context, x: Value, axis: int, **_: Any) -> Value:
    return context.fusion.scan(combine, widened(context, x).value, axis)


def _running_extreme(combine: str, context: Context, x: Value, axis: int) -> tuple[Value, Value]:
    fusion, v = context.fusion, widened(context, x)
    if x.rank == 0:
        return x, fusion.full([], 0, DType.int64)
    running = fusion.scan(combine, v.value, axis)
    # A tie goes to the last position, and so does NaN.
    is_reached = v.eq(running) | v.is_nan()
    places = is_reached.where(positions(context, fusion.size(x, axis), axis % x.rank, x.rank), 0)
    return running, fusion.scan("max", places.value, axis)


translates(aten.cumsum.default, expensive=True)(partial(_scan, "add"))
translates(aten.cumprod.default, expensive=True)(partial(_scan, "mul"))
translates(aten.logcumsumexp.default, aten._logcumsumexp, expensive=True)(partial(_scan, "logaddexp"))
translates(aten.cummax.default, expensive=True)(partial(_running_extreme, "max"))
translates(aten.cummin.default, expensive=True)(partial(_running_extreme, "min"))


@translates(LINEAR_RECURRENCE, expensive=True)
def _recurrence(context: Context, a: Value, b: Value, axis: int, init: Value | None, reverse: bool) -> Value:
    return context.fusion.recurrence(a, b, axis, init, reverse)
