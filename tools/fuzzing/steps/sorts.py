"""Sorts and top-k."""

from dataclasses import replace

from ..writer import Code, Tensor, Writer, with_dim
from .basics import pick_axis, step


def _order_statistic(w: Writer, x: Tensor, axis: int) -> Tensor:
    """One sorted value of each row, at a rank that depends on data."""
    shape = with_dim(x.shape, axis, [1] * w.calls)
    ordered = Code(f"{w.call('sort', x, axis, None, w.chance(0.5), False)}[0]")
    subscripts = [w.index_input(shape, x.shape[k], wraps=False) if k == axis else k for k in range(x.rank)]
    found = w.derive(x, "gather", ordered, w.sizes(shape), subscripts, False, shape=shape)
    return w.map("add", found, 0) if x.is_float else found  # which clears the sign of a zero


@step(2)
def sort(w: Writer, x: Tensor) -> Tensor:
    axis, count = pick_axis(w, x), None
    if w.chance(0.2) and not x.may_be_empty:
        return _order_statistic(w, x, axis)
    shape = x.shape
    if w.chance(0.6):
        most = w.random.choice([1, 2, 3, 8, 8, 50, 130, 700])
        shape = with_dim(x.shape, axis, (min(most, size) for size in x.shape[axis]))
        count = w.size(shape[axis])
    is_stable = w.chance(0.5)
    pair = w.named(w.call("sort", x, axis, count, w.chance(0.5), is_stable))
    values = replace(x, name=f"{pair}[0]", shape=shape)
    if x.is_float and not is_stable:
        values = w.map("add", values, 0)  # which clears the sign of a zero
    if count is not None and w.chance(0.2):  # beside the top-k of rows of another length
        lengths = [size + w.random.choice([0, 3, 40]) for size in shape[axis]]
        other = w.new_input(with_dim(shape, axis, lengths), x.dtype)
        top = w.named(w.call("sort", other, axis, count, True, True))
        values = w.map("max", values, Code(f"{top}[0]"), bound=max(values.bound, other.bound))
    results = [values, Tensor(f"{pair}[1]", "int64", shape, max(x.shape[axis]))]
    w.random.shuffle(results)
    if w.chance(0.5):
        w.pool.append(results[1])
    return results[0]
