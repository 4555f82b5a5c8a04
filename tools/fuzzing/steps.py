"""The steps of a random fusion. Each takes a value and gives another, or None if it cannot."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from .harness import Array, Layout
from .primitives import FLOATS, OPS, WIDE_FLOATS, Op
from .writer import SMALL, UNBOUNDED, Shape, Tensor, Writer, most_elements, type_code, with_dim

# Of a result's natural size. A lost or repeated term moves a float64 result by far more.
RELATIVE_ERROR = {"float32": 2e-5, "float64": 1e-12}
# No approximate function of small whole numbers, times this, lies near the middle between two integers.
QUANTUM = 3.7313


class Step(NamedTuple):
    apply: Callable[[Writer, Tensor], Tensor | None]
    weight: float
    least_rank: int
    takes_inexact: bool


STEPS: dict[str, Step] = {}


def step(weight: float = 1, *, least_rank: int = 1, takes_inexact: bool = False) -> Callable:
    def register(function: Callable[[Writer, Tensor], Tensor | None]) -> Callable:
        STEPS[function.__name__] = Step(function, weight, least_rank, takes_inexact)
        return function

    return register


def _axis(w: Writer, x: Tensor) -> int:
    """Steps along one axis can share a kernel, so the last to be chosen is the likeliest."""
    if w.chance(0.5) or w.last_axis is None or w.last_axis >= x.rank:
        longest = max(range(x.rank), key=lambda axis: max(x.shape[axis]))
        w.last_axis = w.random.choice(
            [longest if w.wants_split else w.random.randrange(x.rank), longest, x.rank - 1]
        )
    return w.last_axis


def _axes(w: Writer, x: Tensor) -> list[int]:
    return [_axis(w, x)] if w.chance(0.6) else w.random.sample(range(x.rank), w.random.randint(1, x.rank))


def _as_one_of(w: Writer, x: Tensor, types: Sequence[str]) -> Tensor:
    return x if x.dtype in types else w.cast(x, w.random.choice(types))


def _wide_and_small(w: Writer, x: Tensor) -> Tensor:
    return w.tamed(_as_one_of(w, x, WIDE_FLOATS))


def _bound_of(op: str, dtype: str, bounds: list[float]) -> float:
    if dtype not in FLOATS or UNBOUNDED in bounds:
        return 1 if dtype == "bool" else UNBOUNDED
    if op in ("copy", "neg", "abs", "min", "max", "where"):
        return max(bounds)
    slack = 1 if dtype in WIDE_FLOATS else 1.25
    return slack * {"add": sum(bounds), "sub": sum(bounds), "mul": math.prod(bounds)}.get(op, UNBOUNDED)


def _apply(w: Writer, op: Op, operands: list[Tensor]) -> Tensor:
    x, shape = operands[-1], w.broadcast(*(operand.shape for operand in operands))
    if op.name in ("signbit", "copysign"):
        operands = [*operands[:-1], w.without_nan(x)]
    dtype = "bool" if op.rule == "Predicate" else x.dtype
    bound = _bound_of(op.name, dtype, [operand.bound for operand in operands])
    return w.derive(x, "map", op.name, operands, dtype=dtype, shape=shape, bound=bound)


def _combined(w: Writer, x: Tensor, y: Tensor) -> Tensor:
    if x.error or y.error:
        x, y = (x, y) if x.error else (y, x)
        y = y if y.error else w.tamed(w.cast(y, x.dtype))
        error = x.error + y.error + RELATIVE_ERROR[x.dtype] * SMALL
        return w.map("add", x, y, shape=w.broadcast(x.shape, y.shape), error=error)
    op = OPS[w.random.choice(["add", "add", "sub", "mul", "max"])]
    x = _as_one_of(w, x, op.types)
    return _apply(w, op, [x, w.cast(y, x.dtype)])


@step(3, least_rank=0, takes_inexact=True)
def arithmetic(w: Writer, x: Tensor) -> Tensor:
    return _combined(w, x, w.partner(x))


@step(3, least_rank=0)
def any_operation(w: Writer, x: Tensor) -> Tensor:
    op = w.random.choice(list(OPS.values()))
    x = _as_one_of(w, x, op.types)
    if op.is_exact(x.dtype):
        operands = [x, *(w.partner(x) for _ in range(op.arity - 1))]
        w.random.shuffle(operands)
        if op.rule == "Select":
            operands[0] = w.cast(operands[0], "bool")
        return _apply(w, op, operands)
    x = _wide_and_small(w, x)
    y = _apply(w, op, [x, *(w.tamed(w.partner(x)) for _ in range(op.arity - 1))])
    clamped = w.map("max", w.map("min", w.map("mul", y, QUANTUM), 99), -99)
    return w.map("add", w.map("round", clamped), 0, bound=99)


@step(1.5, least_rank=0)
def cast(w: Writer, x: Tensor) -> Tensor:
    return w.cast(x, w.any_type())


@step(0.3, least_rank=0)
def reinterpret(w: Writer, x: Tensor) -> Tensor:
    twins = {"int32": "float32", "float32": "int32", "int64": "float64", "float64": "int64"}
    x = w.without_nan(_as_one_of(w, x, list(twins)))
    return w.derive(x, "reinterpret", x, type_code(twins[x.dtype]), dtype=twins[x.dtype], bound=UNBOUNDED)


def _signs(w: Writer, x: Tensor) -> Tensor:
    """Factors whose product is exact, and is not soon 0."""
    if not x.is_float:
        return x if x.dtype == "bool" else w.map("bit_or", x, 1, bound=UNBOUNDED)
    return w.derive(
        x, "map", "where", [w.map("lt", x, 0), -1, w.call("constant", 1, type_code(x.dtype))], bound=1
    )


def _combinable(w: Writer, x: Tensor, combine: str, count: int) -> Tensor:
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
    return _combined(w, x, result)


@step(6)
def reduce(w: Writer, x: Tensor) -> Tensor:
    axes = _axes(w, x)
    name, combine = w.random.choice(
        [("sum", "add")] * 4 + [("amax", "max"), ("amin", "min"), ("prod", "mul")]
    )
    terms = _combinable(w, x, combine, most_elements(x.shape[axis] for axis in axes))
    return _used_again(
        w, x, w.derive(terms, "reduce", name, terms, axes, True, shape=_reduced(w, x, axes)), axes
    )


@step(1.5)
def position(w: Writer, x: Tensor) -> Tensor | None:
    if x.may_be_empty:
        return None
    axes = _axes(w, x)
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
    x, axes = _wide_and_small(w, x), _axes(w, x)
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
    axis, combine = _axis(w, x), w.random.choice(["add", "add", "add", "max", "min", "mul", "logaddexp"])
    if combine == "logaddexp":
        x = _wide_and_small(w, x)
        return w.derive(x, "scan", combine, x, axis, error=RELATIVE_ERROR[x.dtype] * SMALL**2)
    terms = _combinable(w, x, combine, max(x.shape[axis]))
    return w.derive(terms, "scan", combine, terms, axis)


def _finite(w: Writer, x: Tensor, mask: int, least: int) -> Tensor:
    low_bits = w.map("bit_and", w.cast(x, "int32"), mask)
    return replace(w.cast(w.map("add", low_bits, least), x.dtype), bound=SMALL)


@step(1.5)
def recurrence(w: Writer, x: Tensor) -> Tensor:
    """Factors of 1 and -1, or of 0 and 1, keep every state whole. The order decides the sign of a zero."""
    x, axis = _as_one_of(w, x, FLOATS), _axis(w, x)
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
    values = _wide_and_small(w, x) if name in ("mean", "logsumexp") else x
    result = replace(
        values, shape=with_dim(x.shape, 0, rows), bound=values.bound if x.is_float else UNBOUNDED
    )
    if name == "sum":
        values = _combinable(w, x, "add", max(x.shape[0]))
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
    return _combined(w, x, spread)


@step(2, least_rank=2, takes_inexact=True)
def permute(w: Writer, x: Tensor) -> Tensor:
    order = w.random.sample(range(x.rank), x.rank)
    return w.derive(x, "permute", x, order, shape=tuple(x.shape[axis] for axis in order))


@step(2, least_rank=0, takes_inexact=True)
def reshape(w: Writer, x: Tensor) -> Tensor:
    rest = tuple(math.prod(dim[call] for dim in x.shape) for call in range(w.calls))
    candidates, shape = [*x.shape, *((size,) * w.calls for size in (1, 2, 3, 4, 5, 8, 10, 16, 32))], []
    for _ in range(w.random.randint(0, 3)):
        dims = [d for d in candidates if all(n and total % n == 0 for n, total in zip(d, rest, strict=True))]
        shape.append(w.random.choice(dims))
        rest = tuple(total // n for n, total in zip(shape[-1], rest, strict=True))
    shape.insert(w.random.randint(0, len(shape)), rest)
    return w.derive(x, "reshape", x, w.sizes(shape), shape=tuple(shape))


@step(0.7, least_rank=0, takes_inexact=True)
def expand(w: Writer, x: Tensor) -> Tensor:
    axis, size = w.random.randint(0, x.rank), w.random.choice([2, 3, 8, 33])
    shape = (*x.shape[:axis], (size,) * w.calls, *x.shape[axis:])
    sizes = [size if k == axis else -1 for k in range(len(shape))]
    return w.derive(x, "expand", w.call("unsqueeze", x, [axis]), sizes, shape=shape)


def _slice_of(w: Writer, x: Tensor, axis: int) -> tuple[tuple[int | None, ...], Shape]:
    half = min(x.shape[axis]) // 2
    bounds = w.random.choice([(1, None), (None, -1), (half, None), (None, half + 1), (8, None), (None, None)])
    bounds = (*bounds, w.random.choice([1, 1, 1, 2, 3])) if w.chance(0.85) else (*bounds[::-1], -2)
    return bounds, with_dim(x.shape, axis, (len(range(size)[slice(*bounds)]) for size in x.shape[axis]))


@step(1.5, takes_inexact=True)
def slice_(w: Writer, x: Tensor) -> Tensor:
    axis = _axis(w, x)
    bounds, shape = _slice_of(w, x, axis)
    return w.derive(x, "slice", x, axis, *bounds, shape=shape)


@step(0.7)
def slice_scatter(w: Writer, x: Tensor) -> Tensor:
    axis = _axis(w, x)
    bounds, shape = _slice_of(w, x, axis)
    update = w.new_input(shape, x.dtype)
    return w.derive(x, "slice_scatter", x, update, axis, *bounds, bound=max(x.bound, update.bound))


@step(0.7, takes_inexact=True)
def flip(w: Writer, x: Tensor) -> Tensor:
    return w.derive(x, "flip", x, _axes(w, x))


@step(1.2, takes_inexact=True)
def cat(w: Writer, x: Tensor) -> Tensor:
    axis = _axis(w, x)
    other = with_dim(x.shape, axis, (w.random.choice([0, 1, 5, 8]),) * w.calls)
    pieces = [x] + [
        w.full_partner(x) if w.chance(0.6) else w.new_input(other, x.dtype)
        for _ in range(w.random.randint(1, 2))
    ]
    w.random.shuffle(pieces)
    shape = with_dim(x.shape, axis, map(sum, zip(*(piece.shape[axis] for piece in pieces), strict=True)))
    return w.derive(x, "cat", pieces, axis, shape=shape, bound=max(piece.bound for piece in pieces))


@step(0.7, takes_inexact=True)
def roll(w: Writer, x: Tensor) -> Tensor:
    axis = _axis(w, x)
    cut = w.size(size // 2 for size in x.shape[axis]) if w.chance(0.6) else 1
    pieces = [w.call("slice", x, axis, cut, None), w.call("slice", x, axis, 0, cut)]
    if x.is_float and w.chance(0.5):
        pieces[0] = w.call("map", "neg", [pieces[0]])
    return _combined(w, x, w.derive(x, "cat", pieces, axis))


@step(0.8, takes_inexact=True)
def pad(w: Writer, x: Tensor) -> Tensor:
    axis, after = _axis(w, x), w.random.choice([0, 1, 7])
    before = w.random.choice([0, 1, 8, -min(1, *x.shape[axis])])
    shape = with_dim(x.shape, axis, (size + before + after for size in x.shape[axis]))
    return w.derive(x, "pad", x, [0, 0] * (x.rank - 1 - axis) + [before, after], 1, shape=shape)


@step(0.8, takes_inexact=True)
def pool(w: Writer, x: Tensor) -> Tensor | None:
    axis, size, stride, dilation = _axis(w, x), *(w.random.choice(c) for c in ([2, 3], [1, 2], [1, 1, 2]))
    reach = (size - 1) * dilation + 1
    if min(x.shape[axis]) < reach:
        return None
    shape = with_dim(x.shape, axis, ((length - reach) // stride + 1 for length in x.shape[axis]))
    windows = w.call("windows", x, axis, size, stride, dilation)
    return w.derive(x, "reduce", "amax", windows, [x.rank], False, shape=shape)


@step(0.3, takes_inexact=True)
def as_strided(w: Writer, x: Tensor) -> Tensor | None:
    columns, row_stride, offset = (
        w.random.choice([3, 8, 40]),
        w.random.choice([1, 7, 48]),
        w.random.randint(0, 4),
    )
    totals = [math.prod(dim[call] for dim in x.shape) for call in range(w.calls)]
    rows = tuple((total - offset - 2 * columns) // row_stride for total in totals)
    if min(rows) < 1:
        return None
    shape = (rows, (columns,) * w.calls)
    return w.derive(
        x, "as_strided", w.call("reshape", x, [-1]), w.sizes(shape), [row_stride, 2], offset, shape=shape
    )


@step(1.2)
def iota(w: Writer, x: Tensor) -> Tensor:
    """Arithmetic on positions, which kernels narrow to 32 bits where they can prove that it fits."""
    axis = _axis(w, x)
    counted = w.call("unsqueeze", w.call("iota", w.call("size", x, axis)), list(range(1, x.rank - axis)))
    positions = Tensor(w.named(counted), "int64", (x.shape[axis], *[w.one] * (x.rank - 1 - axis)), UNBOUNDED)
    positions = w.map("mul", positions, w.random.choice([-3, 46341, 3**15, 3**17, -(3**19)]))
    for _ in range(w.random.choice([0, 0, 1, 2])):
        op = w.random.choice(["add", "sub", "mul", "remainder", "floor_div", "fmod", "min"])
        positions = w.map(op, positions, w.random.choice([3, -7, 0, 46341, 2**31 - 2, -(2**31), positions]))
    return w.map("add", w.cast(x, "int64"), positions, bound=UNBOUNDED)


@step(0.5)
def random_bits(w: Writer, x: Tensor) -> Tensor:
    seed = w.number("int64", [w.random.getrandbits(63) for _ in range(w.calls)])
    bits = w.named(w.call("random", seed, w.random.getrandbits(40), w.call("sizes", x)))
    return _combined(w, x, w.tamed(Tensor(bits, "int32", x.shape, UNBOUNDED)))


def _subscripts(w: Writer, moved: Shape, indexed: Shape, axes: list[int], wraps: bool) -> list[object]:
    def index(axis: int) -> Tensor:
        shape = tuple(dim if k in axes or w.chance(0.4) else w.one for k, dim in enumerate(moved))
        return w.index_input(shape, indexed[axis], wraps=wraps)

    return [index(axis) if axis in axes else axis for axis in range(len(indexed))]


def _resized(w: Writer, x: Tensor, axes: list[int]) -> Shape:
    others = [(size,) * w.calls for size in (1, 5, 64)]
    return tuple(w.random.choice([dim, *others]) if axis in axes else dim for axis, dim in enumerate(x.shape))


@step(1.3, takes_inexact=True)
def gather(w: Writer, x: Tensor) -> Tensor | None:
    if x.may_be_empty:
        return None
    axes, wraps = _axes(w, x)[:2], w.chance(0.3)
    shape = _resized(w, x, axes)
    return w.derive(
        x, "gather", x, w.sizes(shape), _subscripts(w, shape, x.shape, axes, wraps), wraps, shape=shape
    )


@step(1.5)
def scatter(w: Writer, x: Tensor) -> Tensor | None:
    if x.may_be_empty:
        return None
    axes, wraps = _axes(w, x)[:2], w.chance(0.3)
    combine = w.random.choice(["add", "add", "add", "copy", "copy", "max", "min", "mul"])
    base = w.new_input(_resized(w, x, axes), x.dtype)
    subscripts = _subscripts(w, x.shape, base.shape, axes, wraps)
    if combine == "copy" and w.chance(0.5):
        w.needs_determinism = True
    elif combine == "copy":
        # Updates that meet are equal, so it does not matter which lasts.
        table = w.new_input(base.shape, x.dtype)
        x = w.derive(table, "gather", table, w.call("sizes", x), subscripts, wraps, shape=x.shape)
    updates = _combinable(w, x, combine, 2 * most_elements(x.shape[axis] for axis in axes))
    if x.is_float and combine in ("add", "mul"):
        base = w.tamed(base)
    bound = base.bound + updates.bound if x.is_float else UNBOUNDED
    return w.derive(base, "scatter", base, updates, subscripts, combine, wraps, bound=bound)


@step(0.7, takes_inexact=True)
def store(w: Writer, x: Tensor) -> Tensor:
    return w.derive(x, w.random.choice(["store", "with_strides"]), x, w.sizes(w.dense_strides(x.shape)))


@step(0.5, takes_inexact=True)
def opaque(w: Writer, x: Tensor) -> Tensor:
    call = w.named(w.call("opaque", 0, "copied", [x], []))
    strides = w.sizes(w.dense_strides(x.shape))
    return w.derive(x, "opaque_result", call, 0, type_code(x.dtype), w.call("sizes", x), strides)
