"""Looking values up in a sorted table, and counting them."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from ..memory import Declined
from .registry import rule
from .ufuncs import small

if TYPE_CHECKING:
    from ..frontend import Tracer


@rule(np.searchsorted)
def _searchsorted(tracer: Tracer, a: Any, v: Any, side: Any = "left", sorter: None = None) -> Any:
    """Bisects, with one step for each bit of the table's length."""
    table, values = tracer.array(a), tracer.array(v)
    model, common = np.searchsorted(small(table), small(values), side), np.result_type(table, values)
    if sorter is not None or common.kind == "c":
        raise Declined
    table, values = table.astype(common), values.astype(common)
    passed = np.zeros_like(values, np.intp)  # how many entries come before each value
    for bit in reversed(range(len(table).bit_length())):
        further = passed + (1 << bit)
        entry = np.take(table, further - 1, mode="clip")
        is_before = entry < values if side == "left" else entry <= values
        if common.kind == "f":  # NaN sorts last
            is_before |= np.isnan(values) & ((entry == entry) | (side != "left"))
        passed = np.where(is_before & (further <= len(table)), further, passed)
    return tracer.fresh(tracer.value(passed, np.intp), values.shape, model)


@rule(np.interp)
def _interp(
    tracer: Tracer, x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: None = None
) -> Any:
    x, xs, ys = (tracer.array(each) for each in (x, xp, fp))
    if (
        period is not None
        or xs.shape != ys.shape
        or xs.ndim != 1
        or len(xs) < 2
        or np.result_type(x, xs, ys).kind == "c"
    ):
        raise Declined
    x, xs, ys = (each.astype(np.float64) for each in (x, xs, ys))
    start = np.clip(tracer.array(np.searchsorted(xs, x, "right")) - 1, 0, len(xs) - 2)
    x0, x1, y0, y1 = (np.take(table, place) for table in (xs, ys) for place in (start, start + 1))
    slope = (y1 - y0) / (x1 - x0)
    y = slope * (x - x0) + y0
    y = np.where(np.isnan(y), slope * (x - x1) + y1, y)  # beside an infinite entry, one end may still serve
    y = np.where(x == x1, y1, np.where((x == x0) | (np.isnan(y) & (y0 == y1) & (x == x)), y0, y))
    y = np.where(x > xs[-1], ys[-1] if right is None else right, y)
    return np.where(x < xs[0], ys[0] if left is None else left, y)[()]


@rule(np.bincount)
def _bincount(tracer: Tracer, x: Any, /, weights: Any = None, minlength: int = 0) -> Any:
    """The size depends on the largest value, so each call first finds that, as the library's own would."""
    bins, terms = tracer.array(x), 1 if weights is None else tracer.array(weights)
    model = np.bincount(small(bins), None if weights is None else small(terms), operator.index(minlength))
    if not bins.size or (weights is not None and np.shape(terms) != bins.shape):
        raise Declined
    bins = bins.astype(np.intp)
    size = tracer.peek(tracer.array(np.where(bins.min() < 0, -1, np.maximum(bins.max() + 1, minlength))))
    if size < 0:
        raise Declined
    counts = np.zeros_like(bins, model.dtype, shape=size)
    np.add.at(counts, bins, terms if weights is None else np.astype(terms, model.dtype))
    return counts
