"""Steps that combine the elements along an axis: reductions, scans and ragged rows."""

from dataclasses import replace

from ..harness import Array, Layout
from ..primitives import FLOATS
from ..writer import SMALL, UNBOUNDED, Shape, Tensor, Writer, most_elements, type_code, with_dim
from .basics import as_one_of, pick_axes, pick_axis, step, wide_and_small
from .elementwise import RELATIVE_ERROR, combined


def _signs(w: Writer, x: Tensor) -> Tensor:
    """Factors whose product is exact, and is not soon 0."""
    if not x.is_float:
        return x if x.dtype == "bool" else w.map("bit_or", x, 1, bound=UNBOUNDED)
    return w.derive(
        x, "map", "where", [w.map("lt", x, 0), -1, w.call("constant", 1, type_code(x.dtype))], bound=1
    )


def combinable(w: Writer, x: Tensor, combine: str, count: int) -> Tensor:
    """Terms that give one result in any order. The bound is already that result's."""
    if combine == "mul":
        return _signs(w, x)
    if combine != "add":
        return x if x.is_float or x.dtype == "bool" else replace(x, bound=UNBOUNDED)
    x = w.summable(x, count)
    return replace(x, bound=1.25 * x.bound * max(count, 1) if x.is_float else UNBOUNDED)


def _reduced(w: Writer, x: Tensor, axes: list[int]) -> Shape:
    return tuple(w.one if axis in axes else dim for axis, dim in enumerate(x.shape))


def _used_again(w: Writer, x: Tensor, result: Tensor, axes: list[int]) -> Tensor:
    """Gives a reduction's result, or what a norm would make of it."""
    if w.chance(0.4) or w.wants_split:
        shape = tuple(dim for axis, dim in enumerate(x.shape) if axis not in axes)
        return w.derive(result, "squeeze", result, axes, shape=shape) if w.chance(0.5) else result
    w.pool.append(result)
    return combined(w, x, result)


@step(6)
def reduce(w: Writer, x: Tensor) -> Tensor:
    axes = pick_axes(w, x)
    name, combine = w.random.choice(
        [("sum", "add")] * 4 + [("amax", "max"), ("amin", "min"), ("prod", "mul")]
    )
    terms = combinable(w, x, combine, most_elements(x.shape[axis] for axis in axes))
    return _used_again(
        w, x, w.derive(terms, "reduce", name, terms, axes, True, shape=_reduced(w, x, axes)), axes
    )


@step(1.5)
def position(w: Writer, x: Tensor) -> Tensor | None:
    if x.may_be_empty:
        return None
    axes = pick_axes(w, x)
    pair, shape = (
        w.named(w.call("reduce_pair", w.random.choice(["argmax", "argmin"]), x, axes, True)),
        _reduced(w, x, axes),
    )
    w.pool.append(replace(x, name=f"{pair}[0]", shape=shape))
    return _used_again(w, x, Tensor(f"{pair}[1]", "int64", shape, most_elements(x.shape)), axes)


def _statistic(w: Writer, x: Tensor, kinds: list[str]) -> Tensor | None:
    if x.may_be_empty:
        return None
    kind = kinds[0] if w.wants_split else w.random.choice(kinds)
    x, axes = wide_and_small(w, x), pick_axes(w, x)
    rounded = replace(x, shape=_reduced(w, x, axes), error=RELATIVE_ERROR[x.dtype] * SMALL**2)
    if kind == "var_mean":
        return _used_again(w, x, w.derive(rounded, "map", "add", w.call(kind, x, axes, 0, True)), axes)
    if kind == "logsumexp":
        return _used_again(w, x, w.derive(rounded, kind, x, axes, True), axes)
    if kind == "layer_norm":
        normalized = w.named(w.call(kind, x, axes, None, None, 1.0))
        return replace(rounded, name=f"{normalized}[0]", shape=x.shape)
    error = RELATIVE_ERROR[x.dtype] / 10 if kind == "softmax" else rounded.error
    return w.derive(x, kind, x, axes[0], error=error)


@step(1.3)
def variance(w: Writer, x: Tensor) -> Tensor | None:
    return _statistic(w, x, ["var_mean", "layer_norm"])


@step(1.3)
def exponentials(w: Writer, x: Tensor) -> Tensor | None:
    return _statistic(w, x, ["logsumexp", "softmax", "log_softmax"])


@step(2.5)
def scan(w: Writer, x: Tensor) -> Tensor:
    axis, combine = pick_axis(w, x), w.random.choice(["add", "add", "add", "max", "min", "mul", "logaddexp"])
    if combine == "logaddexp":
        x = wide_and_small(w, x)
        return w.derive(x, "scan", combine, x, axis, error=RELATIVE_ERROR[x.dtype] * SMALL**2)
    terms = combinable(w, x, combine, max(x.shape[axis]))
    return w.derive(terms, "scan", combine, terms, axis)


def _finite(w: Writer, x: Tensor, mask: int, least: int) -> Tensor:
    low_bits = w.map("bit_and", w.cast(x, "int32"), mask)
    return replace(w.cast(w.map("add", low_bits, least), x.dtype), bound=SMALL)


@step(1.5)
def recurrence(w: Writer, x: Tensor) -> Tensor:
    """Factors of 1 and -1, or of 0 and 1, keep every state whole. The order decides the sign of a zero."""
    x, axis = as_one_of(w, x, FLOATS), pick_axis(w, x)
    other = w.partner(x)
    factors = _signs(w, other) if w.chance(0.7) else _finite(w, other, 1, 0)
    rest = x.shape[:axis] + x.shape[axis + 1 :]
    initial = w.random.choice([None, None, 2.0, "input"])
    initial = _finite(w, w.new_input(rest, x.dtype), 7, -3) if initial == "input" else initial
    bound = 1.25 * SMALL * (max(x.shape[axis]) + 1)
    states = w.derive(
        x, "recurrence", factors, _finite(w, x, 7, -3), axis, initial, w.chance(0.4), bound=bound
    )
    return w.map("add", states, 0)


@step(1.5)
def ragged(w: Writer, x: Tensor) -> Tensor:
    rows = tuple(w.random.choice([0, 1, 3, 40, 300]) for _ in range(w.calls))
    if most_elements((rows, *x.shape[1:])) > 4 * max(most_elements(x.shape), 1000):
        rows = (3,) * w.calls
    layouts = [Layout((count + 1,), (1,)) for count in rows]
    splits = w.add_input(
        Array(w.random.choice(["int32", "int64"]), "splits", layouts, x.shape[0]), (rows,), 0
    )
    name = w.random.choice(["sum", "sum", "sum", "mean", "min", "max", "logsumexp", "argmax"])
    values = wide_and_small(w, x) if name in ("mean", "logsumexp") else x
    result = replace(
        values, shape=with_dim(x.shape, 0, rows), bound=values.bound if x.is_float else UNBOUNDED
    )
    if name == "sum":
        values = combinable(w, x, "add", max(x.shape[0]))
        result = replace(
            result, dtype=x.dtype if x.is_float else "int64", bound=values.bound if x.is_float else UNBOUNDED
        )
    elif name == "argmax":
        result = replace(result, dtype="int64", bound=UNBOUNDED)
    elif name in ("mean", "logsumexp"):
        result = replace(result, error=RELATIVE_ERROR[values.dtype] * SMALL**2)
    result = w.derive(result, "segment_reduce", name, values, splits, w.chance(0.3))
    if w.chance(0.5):
        return result
    w.pool.append(result)
    spread = w.derive(result, "segment_broadcast", result, splits, w.call("size", x, 0), shape=x.shape)
    return combined(w, x, spread)
