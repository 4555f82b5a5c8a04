"""Steps that move elements in a way that does not depend on data."""

import math

from ..writer import Shape, Tensor, Writer, with_dim
from .basics import pick_axes, pick_axis, step
from .elementwise import combined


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
    axis = pick_axis(w, x)
    bounds, shape = _slice_of(w, x, axis)
    return w.derive(x, "slice", x, axis, *bounds, shape=shape)


@step(0.7)
def slice_scatter(w: Writer, x: Tensor) -> Tensor:
    axis = pick_axis(w, x)
    bounds, shape = _slice_of(w, x, axis)
    update = w.new_input(shape, x.dtype)
    return w.derive(x, "slice_scatter", x, update, axis, *bounds, bound=max(x.bound, update.bound))


@step(0.7, takes_inexact=True)
def flip(w: Writer, x: Tensor) -> Tensor:
    return w.derive(x, "flip", x, pick_axes(w, x))


@step(1.2, takes_inexact=True)
def cat(w: Writer, x: Tensor) -> Tensor:
    axis = pick_axis(w, x)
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
    axis = pick_axis(w, x)
    cut = w.size(size // 2 for size in x.shape[axis]) if w.chance(0.6) else 1
    pieces = [w.call("slice", x, axis, cut, None), w.call("slice", x, axis, 0, cut)]
    if x.is_float and w.chance(0.5):
        pieces[0] = w.call("map", "neg", [pieces[0]])
    return combined(w, x, w.derive(x, "cat", pieces, axis))


@step(0.8, takes_inexact=True)
def pad(w: Writer, x: Tensor) -> Tensor:
    axis, after = pick_axis(w, x), w.random.choice([0, 1, 7])
    before = w.random.choice([0, 1, 8, -min(1, *x.shape[axis])])
    shape = with_dim(x.shape, axis, (size + before + after for size in x.shape[axis]))
    return w.derive(x, "pad", x, [0, 0] * (x.rank - 1 - axis) + [before, after], 1, shape=shape)


@step(0.8, takes_inexact=True)
def pool(w: Writer, x: Tensor) -> Tensor | None:
    axis, size, stride, dilation = pick_axis(w, x), *(w.random.choice(c) for c in ([2, 3], [1, 2], [1, 1, 2]))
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
