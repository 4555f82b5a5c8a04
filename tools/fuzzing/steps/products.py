"""Matrix products, in which the value is either operand."""

from ..writer import SMALL, Tensor, Writer, most_elements
from .basics import as_one_of, step

_TYPES = ["bfloat16", "bfloat16", "float16", "float32"]


def _codes(w: Writer, shape: tuple, dtype: str) -> Tensor:
    """A bit field of an input, as a quantised weight is."""
    codes = w.new_input(shape, w.random.choice(["uint8", "int8", "int32"]))
    field = w.map("bit_and", w.map("shift_right", codes, w.random.randrange(6)), 3)
    return w.map("sub", w.cast(field, dtype), w.random.randrange(3), bound=SMALL)


def _normalised(w: Writer, x: Tensor) -> Tensor:
    """x with a statistic of its last axis."""
    wide = w.cast(x, "float32")
    name = w.random.choice(["sum", "amax", "amin"])
    terms = w.map("mul", wide, wide) if w.chance(0.3) else wide
    statistic = w.call("reduce", name, terms, [x.rank - 1], True)
    bound = SMALL**2 * (max(x.shape[-1]) + 1)
    return w.cast(w.tamed(w.map("sub", wide, statistic, bound=bound)), x.dtype)


def _rotated(w: Writer, x: Tensor, half: int) -> Tensor:
    """As in a rotary embedding: along the last axis, runs of `half` elements are partners."""
    x, heads = w.tamed(x), (x.shape[-1][0] // (2 * half),) * w.calls
    shape = (*x.shape[:-1], heads, (2 * half,) * w.calls)
    own = w.derive(x, "reshape", x, w.sizes(shape), shape=shape)
    first, second = (w.call("slice", own, x.rank, start, start + half) for start in (0, half))
    partner = w.call("cat", [w.call("map", "neg", [second]), first], x.rank)
    return w.map("add", own, w.call("map", "mul", [partner, w.tamed(w.partner(own))]), bound=2 * SMALL**2)


@step(2)
def product(w: Writer, x: Tensor) -> Tensor | None:
    if most_elements(x.shape) > 50_000:
        return None
    x = w.tamed(as_one_of(w, x, _TYPES))
    # A projection's x is the thin operand.
    is_projection = w.chance(0.5) and not x.may_be_empty and max(x.shape[-1]) < 2000
    width = (w.random.choice([24, 40, 64] if is_projection else [1, 2, 3, 8, 9, 16]),) * w.calls
    batch = x.shape[:-2] if w.chance(0.5) else ()
    is_left = x.rank == 1 or is_projection or w.chance(0.5)
    terms = x.shape[-1] if is_left else x.shape[-2]
    shape = (*batch, terms, width) if is_left else (*batch, width, terms)
    other = _codes(w, shape, x.dtype) if w.chance(0.3) else w.tamed(w.new_input(shape, x.dtype))
    if is_projection and w.chance(0.7):
        x = _normalised(w, x)
    result = (*x.shape[:-1], width) if is_left else (*x.shape[:-2], width, x.shape[-1])
    operands = (x, other) if is_left else (other, x)
    y = w.derive(x, "product", *operands, dtype="float32", shape=result, bound=SMALL**2 * max(*terms, 1))
    if is_projection and w.chance(0.5):
        return _rotated(w, y, w.random.choice([1, 4, width[0] // 2]))
    return y
