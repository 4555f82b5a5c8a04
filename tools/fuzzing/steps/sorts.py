"""Sorts and top-k."""

from dataclasses import replace

from ..writer import Tensor, Writer, with_dim
from .basics import pick_axis, step


@step(2)
def sort(w: Writer, x: Tensor) -> Tensor:
    axis, count = pick_axis(w, x), None
    shape = x.shape
    if w.chance(0.6):
        most = w.random.choice([1, 2, 3, 8, 8, 50, 700])
        shape = with_dim(x.shape, axis, (min(most, size) for size in x.shape[axis]))
        count = w.size(shape[axis])
    is_stable = w.chance(0.5)
    pair = w.named(w.call("sort", x, axis, count, w.chance(0.5), is_stable))
    values = replace(x, name=f"{pair}[0]", shape=shape)
    if x.is_float and not is_stable:
        values = w.map("add", values, 0)  # which clears the sign of a zero
    results = [values, Tensor(f"{pair}[1]", "int64", shape, max(x.shape[axis]))]
    w.random.shuffle(results)
    if w.chance(0.5):
        w.pool.append(results[1])
    return results[0]
