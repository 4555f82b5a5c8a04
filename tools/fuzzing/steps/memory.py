"""Steps that compute with positions, read or write at them, or put a value in memory."""

from ..writer import UNBOUNDED, Shape, Tensor, Writer, most_elements, type_code
from .basics import pick_axes, pick_axis, step
from .elementwise import combined
from .reductions import combinable


@step(1.2)
def iota(w: Writer, x: Tensor) -> Tensor:
    """Arithmetic on positions, which kernels narrow to 32 bits where they can prove that it fits."""
    axis = pick_axis(w, x)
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
    return combined(w, x, w.tamed(Tensor(bits, "int32", x.shape, UNBOUNDED)))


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
    axes, wraps = pick_axes(w, x)[:2], w.chance(0.3)
    shape = _resized(w, x, axes)
    return w.derive(
        x, "gather", x, w.sizes(shape), _subscripts(w, shape, x.shape, axes, wraps), wraps, shape=shape
    )


@step(1.5)
def scatter(w: Writer, x: Tensor) -> Tensor | None:
    if x.may_be_empty:
        return None
    axes, wraps = pick_axes(w, x)[:2], w.chance(0.3)
    combine = w.random.choice(["add", "add", "add", "copy", "copy", "max", "min", "mul"])
    base = w.new_input(_resized(w, x, axes), x.dtype)
    subscripts = _subscripts(w, x.shape, base.shape, axes, wraps)
    if combine == "copy" and w.chance(0.5):
        w.needs_determinism = True
    elif combine == "copy":
        # Updates that meet are equal, so it does not matter which lasts.
        table = w.new_input(base.shape, x.dtype)
        x = w.derive(table, "gather", table, w.call("sizes", x), subscripts, wraps, shape=x.shape)
    updates = combinable(w, x, combine, 2 * most_elements(x.shape[axis] for axis in axes))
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
