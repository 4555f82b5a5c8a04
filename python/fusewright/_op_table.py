"""The C++ table of elementwise operations: its names in each front end, and Python functions of its rows."""

import functools
import inspect
from collections.abc import Callable
from typing import TypeVar

from ._core import ELEMENTWISE_OPS, ElementwiseOp

_T = TypeVar("_T")
FLOAT_FUNCTIONS = [op.name for op in ELEMENTWISE_OPS if op.is_float_function]
# Where the array API standard spells a name differently.
_STANDARD_NAMES = {
    "bitwise_not": "bitwise_invert",
    "eq": "equal",
    "ge": "greater_equal",
    "gt": "greater",
    "le": "less_equal",
    "lt": "less",
    "mul": "multiply",
    "ne": "not_equal",
    "neg": "negative",
    "set": "positive",
    "sub": "subtract",
    "truediv": "divide",
}
# These follow nvFuser's rules. The array namespace lacks them, or writes its own.
_ONLY_IN_DEFINITIONS = """add_alpha addcmul complex div erfcinv fmod frac gcd imag isneginf isposinf isreal
    lerp logical_right_shift mod nextafter real segment_set sign silu sub_alpha threshold where""".split()
ARRAY_OPS = {
    _STANDARD_NAMES.get(op.name, op.name): op for op in ELEMENTWISE_OPS if op.name not in _ONLY_IN_DEFINITIONS
}


def function_for(op: ElementwiseOp, name: str, body: Callable[..., _T], *leading: str) -> Callable[..., _T]:
    """Wraps `body` with the row's docstring and arity. `leading` names parameters before the operands."""
    count = len(leading) + op.arity

    def function(*args: object) -> _T:
        if len(args) != count:
            raise TypeError(f"{name}: expected {op.arity} arguments, but got {len(args) - len(leading)}")
        return body(*args)

    function.__name__ = function.__qualname__ = name
    function.__module__, function.__doc__ = body.__module__, op.doc
    vars(function)["__signature__"] = _signature(leading, op.arity)
    return function


@functools.cache
def _signature(leading: tuple[str, ...], arity: int) -> inspect.Signature:
    names = (*leading, *(["x"] if arity == 1 else [f"x{k + 1}" for k in range(arity)]))
    return inspect.Signature([inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in names])
