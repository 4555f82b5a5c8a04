"""Lets SciPy's own Python code run on traced arrays, as it would on NumPy's.

That code checks its data, as for NaN. Each such condition is computed before the kernels of every call, and a
trace holds only while it has the same answer.
"""

from __future__ import annotations

import contextlib
import inspect
import pickle
import types
import warnings
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..scope import package_of
from ..tracing import NotFusible
from . import stand_ins
from .arguments import by_name, name_of
from .memory import Declined

if TYPE_CHECKING:
    from .frontend import Tracer

_MOST_CONDITIONS = 8  # of a whole trace, since each computes its operands again
# SciPy's questions about the library of its arguments. They look at types that a stand-in does not have.
_ABOUT_THE_LIBRARY = frozenset(["array_namespace", "is_lazy_array", "is_numpy_array", "is_writeable_array"])
_SEEDS = ("rng", "random_state", "seed")  # its parameters for a generator


def is_scipys(function: Any) -> bool:
    """Tells one of SciPy's functions."""
    return package_of(getattr(function, "__module__", None)) == "scipy"


def asks_about_the_library(function: Any) -> bool:
    """Tells such a helper, which any real array of the same layout can answer."""
    return getattr(function, "__name__", None) in _ABOUT_THE_LIBRARY and is_scipys(function)


def traceable(argument: Any) -> Any:
    """Gives the stand-in for a namespace, and any other argument as it is."""
    return stand_ins.wrapped(argument, "numpy", None) if type(argument) is types.ModuleType else argument


@contextlib.contextmanager
def without_chance(
    function: Any, args: Sequence[Any], kwargs: dict[str, Any], *, is_users_call: bool
) -> Iterator[None]:
    """Gives up on a call that draws random numbers, which a trace would repeat, unless it has a seed."""
    reason = NotFusible(f"function in which {name_of(function)} draws random numbers")
    if inspect.isfunction(function) and not inspect.signature(function).parameters.keys().isdisjoint(_SEEDS):
        seeds = list(map(by_name(function, args, kwargs).get, _SEEDS))
        if not any(type(x) is int if is_users_call else x is not None for x in seeds):
            raise reason
    if not is_users_call:
        yield
        return
    state = np.random.get_state(legacy=False)  # of the generator that serves where none is given
    try:
        yield
    finally:
        if pickle.dumps(np.random.get_state(legacy=False)) != pickle.dumps(state):
            np.random.set_state(state)  # so that the plain call draws what it would have
            raise reason


@contextlib.contextmanager
def checking_data(tracer: Tracer) -> Iterator[None]:
    """Stands around the user's call. One that warns is declined, since a trace would warn only once."""
    start, may_peek = tracer.recording.steps_before, tracer.may_peek
    tracer.may_peek, tracer.peek_limit = True, _MOST_CONDITIONS
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            yield
        if caught:
            raise Declined
    except Exception:
        tracer.forget_peeks(start)
        raise
    finally:
        tracer.may_peek, tracer.peek_limit = may_peek, None
