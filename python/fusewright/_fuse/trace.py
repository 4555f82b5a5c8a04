"""The fusion that a function is being recorded into, and the checks that its operations share."""

import numbers
import operator
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any, NoReturn, SupportsIndex, TypeAlias

from .. import _core
from .._arrays.base import Shape
from .._callers import caller

Axis: TypeAlias = int | Sequence[int] | None


class Trace:
    """One run of a function on traced arrays.

    Operations know the example's sizes, but record open ones. So the fusion holds for all sizes, unless
    something sets `reads_sizes`.
    """

    def __init__(self) -> None:
        self.fusion = _core.Fusion()
        self.reads_sizes = False
        self.rebinds = False  # `x += y` makes a new array, as in JAX
        self.writes = 0


ACTIVE: ContextVar[Trace | None] = ContextVar("fusewright_trace", default=None)


def active_trace(name: str) -> Trace:
    """Gives the trace in which the operation of this name was called."""
    trace = ACTIVE.get()
    if trace is None:
        raise TypeError(f"{name} works only inside a function that is decorated with @fusewright.fuse")
    return trace


def refuse(problem: str, advice: str) -> NoReturn:
    """Raises an error that quotes the user's line."""
    line = caller()
    quoted = f"\n    {line.code}" if line.code else ""
    raise TypeError(f"{line.path}:{line.number}: {problem}{quoted}\n{advice}")


def plain_number(value: object) -> float | None:
    """Gives Python's bool, int or float for any library's scalar, and None for all else."""
    if type(value).__module__ == "numpy" and not hasattr(value, "__len__") and hasattr(value, "item"):
        value = value.item()
    if isinstance(value, bool):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    return float(value) if isinstance(value, numbers.Real) else None


def integer(name: str, argument: str, value: Any) -> int:
    """Checks that an argument is an integer."""
    if not isinstance(value, SupportsIndex):
        raise TypeError(f"{name}: {argument} must be an integer, but is {value!r}")
    return operator.index(value)


def integers(name: str, argument: str, values: Any) -> Shape:
    """As `integer`, for one or for a sequence."""
    listed = values if isinstance(values, Sequence) else (values,)
    return tuple(integer(name, argument, value) for value in listed)


def one_axis(name: str, axis: object, rank: int) -> int:
    """Gives the axis, counted from the front."""
    number = integer(name, "axis", axis)
    if not -rank <= number < rank:
        raise IndexError(f"{name}: axis {number} is out of range for an array of rank {rank}")
    return number % rank


def many_axes(name: str, axis: Axis, rank: int) -> list[int]:
    """Gives distinct axes, counted from the front. None stands for all."""
    if axis is None:
        return list(range(rank))
    axes = [one_axis(name, each, rank) for each in integers(name, "axis", axis)]
    if len(set(axes)) < len(axes):
        raise ValueError(f"{name}: an axis must not be named twice, but the axes are {axis}")
    return axes


def broadcast_shapes(name: str, shapes: Sequence[Shape]) -> Shape:
    """Gives the shape to which these broadcast."""
    rank = max(map(len, shapes), default=0)
    result = []
    for sizes in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
        others = set(sizes) - {1}
        if len(others) > 1:
            raise ValueError(f"{name}: shapes {' and '.join(map(str, shapes))} do not broadcast")
        result.append(others.pop() if others else 1)
    return tuple(result)


def check_broadcasts_to(name: str, shape: Shape, target: Shape) -> None:
    """Checks that broadcasting against the target leaves it as it is."""
    if broadcast_shapes(name, [shape, target]) != target:
        raise ValueError(f"{name}: shape {shape} does not broadcast to {target}")
