"""Pooling. A gradient is gathered from the windows that cover each element, so it needs no atomics."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import torch

from ...._core import DType, Value
from ...private import suggest_memory_format
from ..context import TORCH_DTYPES, Context, Size
from ..registry import Declined, translates
from .terms import Term, integer, positions, term, widened
from .views import select

aten = torch.ops.aten

# Up to this many terms are added one by one: without a reduction, the sum fuses with any user.
_MAX_UNROLLED = 9

# Max pooling and its gradient with, for an index, the winner's position within its window.
_library = torch.library.Library("fusewright", "FRAGMENT")
_SETTINGS = "int[] plane, int[] size, int[] step, int[] padding, int[] dilation"
_library.define(f"max_pool(Tensor x, {_SETTINGS}) -> (Tensor, Tensor)")
_library.define(f"max_pool_backward(Tensor grad, Tensor taps, {_SETTINGS}) -> Tensor")
MAX_POOL = torch.ops.fusewright.max_pool.default
MAX_POOL_BACKWARD = torch.ops.fusewright.max_pool_backward.default


@dataclass(frozen=True)
class _Window:
    """The windows along one axis."""

    axis: int
    length: Size  # of the pooled tensor
    count: Size
    size: int
    step: int
    padding: int
    dilation: int

    @property
    def reach(self) -> int:
        return (self.size - 1) * self.dilation + 1

    @property
    def overlap(self) -> int:
        """The most windows that cover one element."""
        return -(-self.reach // self.step)


def _windows(
    count: int,
    source: list[Size],
    pooled: list[Size],
    size: Any,
    step: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
) -> list[_Window]:
    def each(numbers: int | Sequence[int]) -> list[int]:
        listed = list(numbers) if isinstance(numbers, Sequence) else [numbers]
        if any(isinstance(number, Value) for number in listed):
            raise Declined
        return listed * (count // len(listed))

    axes = range(len(source) - count, len(source))
    rows = zip(axes, each(size), each(step or size), each(padding), each(dilation), strict=True)
    return [_Window(axis, source[axis], pooled[axis], *rest) for axis, *rest in rows]


def _pad_axis(x: Term, axis: int, before: Size, after: Size, fill: float) -> Value:
    return x.fusion.pad(x.value, [0, 0] * (x.value.rank - 1 - axis) + [before, after], fill)


def _starts(context: Context, window: _Window, rank: int) -> Term:
    return positions(context, window.count, window.axis, rank) * window.step - window.padding


def _taps(context: Context, x: Term, windows: list[_Window], fill: float) -> Term:
    """Gives each window's elements, along new last axes."""
    for w in windows:
        after = (integer(context, w.count) - 1) * w.step + (w.reach - w.padding) - w.length
        x = Term(x.fusion, _pad_axis(x, w.axis, w.padding, after.value, fill))
    for w in windows:
        x = Term(x.fusion, x.fusion.windows(x.value, w.axis, w.size, w.step, w.dilation))
    return x


def _covering(context: Context, pooled: Term, windows: list[_Window], fill: float) -> Term:
    """Gives, for each element of the source, the windows that may cover it, along new last axes."""
    fusion = context.fusion
    for w in windows:
        last_start = (integer(context, w.length) + (w.padding - 1)) // w.step
        padded = _pad_axis(pooled, w.axis, w.overlap - 1, (last_start + 1 - w.count).value, fill)
        by_start = fusion.windows(padded, w.axis, w.overlap)
        sizes: list[Size] = list(fusion.sizes(by_start))
        before, after = sizes[: w.axis], sizes[w.axis + 1 :]
        repeated = fusion.expand(fusion.unsqueeze(by_start, [w.axis + 1]), [*before, -1, w.step, *after])
        merged = fusion.reshape(repeated, [*before, ((last_start + 1) * w.step).value, *after])
        pooled = Term(
            fusion, fusion.slice(merged, w.axis, w.padding, (integer(context, w.length) + w.padding).value)
        )
    return pooled


def _offsets(context: Context, w: _Window, axis: int, rank: int) -> Term:
    """Gives how far each element lies from the start of each covering window, which lie along `axis`."""
    phase = (positions(context, w.length, w.axis, rank) + w.padding) % w.step
    return (w.overlap - 1 - positions(context, w.overlap, axis, rank)) * w.step + phase


def _sum_last(context: Context, x: Term, sizes: list[int]) -> Term:
    """Sums over the last axes, which have these sizes."""
    first = x.value.rank - len(sizes)
    if math.prod(sizes) > _MAX_UNROLLED:
        return x.sum(range(first, x.value.rank))
    taps = itertools.product(*map(range, sizes))
    picked = (reduce(lambda v, index: select(context, v, first, index), tap, x.value) for tap in taps)
    return reduce(Term.__add__, (Term(x.fusion, value) for value in picked))


def _flat_positions(context: Context, shape: list[Size], count: int) -> Term:
    """Gives the index that pooling reports for each element, broadcast against its covering windows."""
    plane = shape[-count:]
    total = reduce(Term.__mul__, (integer(context, size) for size in plane))
    return Term(
        context.fusion, context.fusion.reshape(context.fusion.iota(total.value), [*plane, *[1] * count])
    )


def _largest(x: Term, count: int) -> tuple[Value, Term]:
    """Gives the maximum over the last axes, and its row-major position among them.

    As in PyTorch, the first of equal numbers wins, but the last NaN.
    """
    fusion, axes = x.fusion, range(-count, 0)
    best, first = fusion.reduce_pair("argmax", x.value, axes, False)
    tap = Term(fusion, first).to(DType.int32)
    if not x.dtype.is_floating:
        return best, tap
    places = fusion.reshape(fusion.iota(fusion.count(x.value, axes)), fusion.sizes(x.value)[-count:])
    nans = x.to(x.dtype.compute_type).is_nan().where(fusion.cast(places, DType.int32), 0)
    return best, tap.map("max", fusion.reduce("amax", nans.value, axes, False))


def _winners(context: Context, x: Value, windows: list[_Window]) -> tuple[Value, Term]:
    """Gives each window's maximum, and its position in the window."""
    lowest = -math.inf if x.dtype.is_floating else torch.iinfo(TORCH_DTYPES[x.dtype]).min
    best, tap = _largest(_taps(context, Term(context.fusion, x), windows, lowest), len(windows))
    # Padding ties with a window of lowest values, whose first real element must win.
    first_real = term(context, 0, DType.int32)
    for w in windows:
        skipped = (w.dilation - 1 - _starts(context, w, x.rank)).map("max", 0) // w.dilation
        first_real = first_real * w.size + skipped.to(DType.int32)
    return best, tap.map("max", first_real)


def _max_pool(count: int, context: Context, x: Value, *settings: Any) -> tuple[Value, Value]:
    windows = _windows(count, context.shape_of(x), context.shape, *settings[:4])
    (best, tap), index = _winners(context, x, windows), integer(context, 0)
    for k, w in enumerate(windows):
        offset = (tap / math.prod(later.size for later in windows[k + 1 :])).map("fmod", w.size)
        index = index * w.length + (offset * w.dilation).to(DType.int64) + _starts(context, w, x.rank)
    return best, index.value


def _max_pool_backward(count: int, context: Context, grad: Value, x: Value, *args: Any) -> Value:
    *settings, _ceil_mode, index = args
    windows = _windows(count, context.shape, context.shape_of(grad), *settings)
    winners = _covering(context, integer(context, index), windows, -1)
    shares = _covering(context, widened(context, grad), windows, 0)
    won = winners.eq(_flat_positions(context, context.shape, count)).where(shares, 0)
    return _sum_last(context, won, [w.overlap for w in windows]).value


def _with_plane(x: torch.Tensor, plane: list[int], dtype: torch.dtype) -> torch.Tensor:
    layout = suggest_memory_format(x) if x.ndim == len(plane) + 2 else torch.contiguous_format
    return torch.empty((*x.shape[: -len(plane)], *plane), dtype=dtype, device=x.device, memory_format=layout)


_library.impl(
    "max_pool", lambda x, plane, *_: tuple(_with_plane(x, plane, t) for t in (x.dtype, torch.uint8)), "Meta"
)
_library.impl("max_pool_backward", lambda grad, _, plane, *__: _with_plane(grad, plane, grad.dtype), "Meta")


def _max_pool_backward_in_pytorch(
    grad: torch.Tensor, taps: torch.Tensor, plane: list[int], *settings: Any
) -> Any:
    """Compiled autograd may hand a backward graph to another backend."""
    index, rest, stride = torch.zeros_like(taps, dtype=torch.int64), taps.long(), 1
    for k, (length, size, step, padding, dilation) in enumerate(
        reversed(list(zip(plane, *settings, strict=True)))
    ):
        starts = torch.arange(taps.shape[-1 - k], device=taps.device).view(-1, *[1] * k) * step - padding
        index += (starts + rest % size * dilation) * stride
        rest, stride = rest // size, stride * length
    spread = grad.new_zeros(*grad.shape[: -len(plane)], stride)
    spread.scatter_add_(-1, index.flatten(-len(plane)), grad.flatten(-len(plane)))
    return _with_plane(grad, plane, grad.dtype).copy_(spread.unflatten(-1, plane))


_library.impl("max_pool_backward", _max_pool_backward_in_pytorch, "CompositeExplicitAutograd")


@translates(MAX_POOL, expensive=True)
def _max_pool_by_taps(context: Context, x: Value, plane: list[int], *settings: Any) -> tuple[Value, Value]:
    best, tap = _winners(context, x, _windows(len(plane), context.shape_of(x), context.shape, *settings))
    return best, tap.value


@translates(MAX_POOL_BACKWARD, expensive=True)
def _max_pool_backward_by_taps(
    context: Context, grad: Value, taps: Value, plane: list[int], *settings: Any
) -> Value:
    count, rank = len(plane), grad.rank + len(plane)
    windows = _windows(count, context.shape, context.shape_of(grad), *settings)
    # For each window that may cover an element, the element's position in it, or one that never wins.
    own = term(context, 0, DType.int32)
    for k, w in enumerate(windows):
        offset = _offsets(context, w, grad.rank + k, rank).to(DType.int32)
        is_tap = (offset < w.reach) & (offset % w.dilation).eq(0)
        own = is_tap.where(own * w.size + offset // w.dilation, 256)
    winners = _covering(context, Term(context.fusion, taps), windows, 0).to(DType.int32)
    won = winners.eq(own).where(_covering(context, widened(context, grad), windows, 0), 0)
    return _sum_last(context, won, [w.overlap for w in windows]).value


def _averaged(
    context: Context, x: Term, windows: list[_Window], counts_padding: bool = True, divisor: int | None = None
) -> Term:
    """Divides by the number of elements in each window."""
    if divisor is not None:
        return x / divisor
    elements = integer(context, 1)
    for w in windows:
        start, margin = _starts(context, w, x.value.rank), w.padding if counts_padding else 0
        stop = (start + w.size).map("min", integer(context, w.length) + margin)
        elements = elements * (stop - start.map("max", -margin))
    return x / elements.to(x.dtype)


def _avg_pool(count: int, context: Context, x: Value, *args: Any) -> Value:
    settings, divisor = args[:3], args[4:]  # `ceil_mode`, between them, shows in the shapes
    windows = _windows(count, context.shape_of(x), context.shape, *settings)
    total = _sum_last(context, _taps(context, widened(context, x), windows, 0), [w.size for w in windows])
    return _averaged(context, total, windows, *divisor).value


def _avg_pool_backward(count: int, context: Context, grad: Value, x: Value, *args: Any) -> Value:
    settings, divisor = args[:3], args[4:]
    windows = _windows(count, context.shape, context.shape_of(grad), *settings)
    shares = _covering(context, _averaged(context, widened(context, grad), windows, *divisor), windows, 0)
    for k, w in enumerate(windows):
        if w.size % w.step:
            shares = (_offsets(context, w, x.rank + k, x.rank + count) < w.size).where(shares, 0)
    return _sum_last(context, shares, [w.overlap for w in windows]).value


def _adaptive_bounds(context: Context, length: Size, count: Size, axis: int, rank: int) -> tuple[Term, Term]:
    at = positions(context, count, axis, rank)
    return at * length // count, ((at + 1) * length + count - 1) // count


def _longest_window(context: Context, length: Size, count: Size) -> Term:
    own = integer(context, length)
    return (own + count - 1) // count + (own % count).ne(0).to(DType.int64)


def _adaptive_taps(
    context: Context, x: Term, source: list[Size], pooled: list[Size], count: int
) -> tuple[Term, Term | None]:
    """Gives each adaptive window's elements along new last axes and, if windows differ, which are real.

    A short window repeats its last element.
    """
    fusion, rank, real = context.fusion, len(source), None
    for k, axis in enumerate(range(rank - count, rank)):
        length, windows = source[axis], pooled[axis]
        if isinstance(length, int) and isinstance(windows, int) and windows and length % windows == 0:
            x = Term(fusion, fusion.windows(x.value, axis, length // windows, length // windows))
            real = None if real is None else Term(fusion, fusion.unsqueeze(real.value, [-1]))
            continue
        start, stop = _adaptive_bounds(context, length, windows, axis, rank + k + 1)
        longest = _longest_window(context, length, windows).value
        at = start + positions(context, longest)
        sizes: list[Size] = [*fusion.sizes(x.value), longest]
        sizes[axis] = windows
        subscripts = [at.map("min", stop - 1).value if other == axis else other for other in range(rank + k)]
        x = Term(fusion, fusion.gather(x.value, sizes, subscripts))
        real = at < stop if real is None else (at < stop) & fusion.unsqueeze(real.value, [-1])
    return x, real


def _adaptive_sum(taps: Term, real: Term | None, count: int) -> Term:
    return (taps if real is None else real.where(taps, 0)).sum(range(-count, 0))


def _adaptive_averaged(context: Context, x: Term, source: list[Size], pooled: list[Size], count: int) -> Term:
    rank, elements = len(source), integer(context, 1)
    for axis in range(rank - count, rank):
        start, stop = _adaptive_bounds(context, source[axis], pooled[axis], axis, rank)
        elements = elements * (stop - start)
    return x / elements.to(x.dtype)


def _adaptive_avg_pool(count: int, context: Context, x: Value, _: Any) -> Value:
    shapes = context.shape_of(x), context.shape, count
    total = _adaptive_sum(*_adaptive_taps(context, widened(context, x), *shapes), count)
    return _adaptive_averaged(context, total, *shapes).value


def _adaptive_avg_pool_backward(count: int, context: Context, grad: Value, _: Value) -> Value:
    # The windows that cover an element are its own adaptive window, with the two shapes swapped.
    source, pooled = context.shape, context.shape_of(grad)
    shares = _adaptive_averaged(context, widened(context, grad), source, pooled, count)
    return _adaptive_sum(*_adaptive_taps(context, shares, pooled, source, count), count).value


def _adaptive_max_pool(count: int, context: Context, x: Value, _: Any) -> tuple[Value, Value]:
    source, pooled = context.shape_of(x), context.shape
    taps, _ = _adaptive_taps(context, Term(context.fusion, x), source, pooled, count)
    best, tap = _largest(taps, count)
    index, stride = integer(context, 0), integer(context, 1)
    for axis in range(-1, -count - 1, -1):
        width = context.cast(context.fusion.size(taps.value, axis), DType.int32)
        start, stop = _adaptive_bounds(context, source[axis], pooled[axis], x.rank + axis, x.rank)
        index = (start + tap.map("fmod", width).to(DType.int64)).map("min", stop - 1).fma(stride, index)
        tap, stride = tap / width, stride * source[axis]
    return best, index.value


def _adaptive_max_pool_backward(count: int, context: Context, grad: Value, _: Value, index: Value) -> Value:
    shapes = context.shape_of(grad), context.shape, count
    winners, real = _adaptive_taps(context, integer(context, index), *shapes)
    shares, real = _adaptive_taps(context, widened(context, grad), *shapes)
    won = winners.eq(_flat_positions(context, context.shape, count)).where(shares, 0)
    return _adaptive_sum(won, real, count).value


_POOLS: dict[str, Callable[..., Any]] = {
    "max_pool{}d_with_indices": _max_pool,
    "max_pool{}d_with_indices_backward": _max_pool_backward,
    "avg_pool{}d": _avg_pool,
    "avg_pool{}d_backward": _avg_pool_backward,
    "_adaptive_avg_pool{}d": _adaptive_avg_pool,
    "_adaptive_avg_pool{}d_backward": _adaptive_avg_pool_backward,
    "adaptive_max_pool{}d": _adaptive_max_pool,
    "adaptive_max_pool{}d_backward": _adaptive_max_pool_backward,
}
for (_name, _pool), _count in itertools.product(_POOLS.items(), (2, 3)):
    translates(getattr(aten, _name.format(_count)).default, expensive=True)(partial(_pool, _count))
