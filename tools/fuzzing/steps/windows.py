"""The step for depthwise convolutions and their gradients."""

import math

from ..primitives import FLOATS
from ..writer import SMALL, Tensor, Writer, most_elements
from .basics import as_one_of, step

_MOST_TERMS = 1 << 19  # whose sum is still exact in float32


@step(1.5)
def convolve(w: Writer, x: Tensor) -> Tensor | None:
    if x.rank > 4 or x.may_be_empty:
        return None
    x = w.tamed(as_one_of(w, x, FLOATS))
    if x.rank < 3:
        x = w.derive(x, "unsqueeze", x, list(range(3 - x.rank)), shape=(w.one,) * (3 - x.rank) + x.shape)
    batch, channels, *plane = x.shape
    choices = ([1, 2, 3, 3, 4, 5], [1, 1, 2, 3], [0, 1, 2, 3], [1, 1, 1, 2])
    taps, *sliding = ([w.random.choice(each) for _ in plane] for each in choices)
    counts = [
        tuple((size + 2 * pad - (count - 1) * gap - 1) // stride + 1 for size in dim)
        for dim, count, stride, pad, gap in zip(plane, taps, *sliding, strict=True)
    ]
    multiplier = w.random.choice([1, 1, 1, 2])
    filters = tuple(size * multiplier for size in channels)
    result, weight = (batch, filters, *counts), (filters, w.one, *((count,) * w.calls for count in taps))
    if min(map(min, counts)) < 1 or most_elements(result) * math.prod(taps) > _MOST_TERMS:
        return None

    def made(method: str, first: Tensor, other: tuple, third: object, shape: tuple) -> Tensor:
        bound = 1.25 * SMALL**2 * max(most_elements(result), multiplier * math.prod(taps))
        second = w.tamed(w.new_input(other, x.dtype))
        operands = (second, first) if method.endswith("weight_gradient") else (first, second)
        return w.derive(x, method, *operands, third, *sliding, shape=shape, bound=bound)

    if w.chance(0.25):
        return made("depthwise_conv_weight_gradient", x, result, w.sizes(weight), weight)
    y = made("depthwise_conv", x, weight, None, result)
    if w.chance(0.6):
        return y
    return made("depthwise_conv_input_gradient", w.tamed(y), weight, w.sizes(x.shape), x.shape)
