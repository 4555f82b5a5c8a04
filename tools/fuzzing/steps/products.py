"""Matrix products, in which the value is either operand."""

from ..writer import SMALL, Tensor, Writer, most_elements
from .basics import as_one_of, step

_TYPES = ["bfloat16", "bfloat16", "float16", "float32"]


def _codes(w: Writer, shape: tuple, dtype: str) -> Tensor:
    """A bit field of an input, as a quantised weight is."""
    codes = w.new_input(shape, w.random.choice(["uint8", "int8", "int32"]))
    field = w.map("bit_and", w.map("shift_right", codes, w.random.randrange(6)), 3)
    return w.map("sub", w.cast(field, dtype), w.random.randrange(3), bound=SMALL)


@step(2)
def product(w: Writer, x: Tensor) -> Tensor | None:
    if most_elements(x.shape) > 50_000:
        return None
    x = w.tamed(as_one_of(w, x, _TYPES))
    width = (w.random.choice([1, 2, 3, 8, 9, 16]),) * w.calls
    batch = x.shape[:-2] if w.chance(0.5) else ()
    is_left = x.rank == 1 or w.chance(0.5)
    terms = x.shape[-1] if is_left else x.shape[-2]
    shape = (*batch, terms, width) if is_left else (*batch, width, terms)
    other = _codes(w, shape, x.dtype) if w.chance(0.3) else w.tamed(w.new_input(shape, x.dtype))
    result = (*x.shape[:-1], width) if is_left else (*x.shape[:-2], width, x.shape[-1])
    operands = (x, other) if is_left else (other, x)
    return w.derive(x, "product", *operands, dtype="float32", shape=result, bound=SMALL**2 * max(*terms, 1))
