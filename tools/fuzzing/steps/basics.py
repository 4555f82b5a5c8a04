"""The table of steps, and the choices that many of them make."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..primitives import WIDE_FLOATS
from ..writer import Tensor, Writer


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


def pick_axis(w: Writer, x: Tensor) -> int:
    """Steps along one axis can share a kernel, so the last to be chosen is the likeliest."""
    if w.chance(0.5) or w.last_axis is None or w.last_axis >= x.rank:
        longest = max(range(x.rank), key=lambda axis: max(x.shape[axis]))
        w.last_axis = w.random.choice(
            [longest if w.wants_split else w.random.randrange(x.rank), longest, x.rank - 1]
        )
    return w.last_axis


def pick_axes(w: Writer, x: Tensor) -> list[int]:
    return [pick_axis(w, x)] if w.chance(0.6) else w.random.sample(range(x.rank), w.random.randint(1, x.rank))


def as_one_of(w: Writer, x: Tensor, types: Sequence[str]) -> Tensor:
    return x if x.dtype in types else w.cast(x, w.random.choice(types))


def wide_and_small(w: Writer, x: Tensor) -> Tensor:
    return w.tamed(as_one_of(w, x, WIDE_FLOATS))
