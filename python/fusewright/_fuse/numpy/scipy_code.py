"""Lets SciPy's own Python code run on traced arrays, as it would on NumPy's.

That code checks its data, as for NaN. Each such condition is computed before the kernels of every call, and a
trace holds only while it has the same answer.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import inspect
import itertools
import pickle
import sys
import types
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._warnings import silenced_warnings
from ..scope import package_of
from ..threads import OtherThreads
from ..tracing import NotFusible, NotThisTime
from . import stand_ins
from .arguments import by_name, name_of
from .memory import Declined

if TYPE_CHECKING:
    from .frontend import Tracer

_MOST_CONDITIONS = 8  # of a whole trace, since each computes its operands again
# SciPy's questions about the library of its arguments. They look at types that a stand-in does not have.
_ABOUT_THE_LIBRARY = frozenset(["array_namespace", "is_lazy_array", "is_numpy_array", "is_writeable_array"])
_SEEDS = ("rng", "random_state", "seed")  # its parameters for a generator
_STATISTICS = ("scipy.stats", "scipy.special", "scipy.cluster")
_SUSPECTS: set[str] = set()  # its functions during which some thread has drawn from the global generator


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
    others, profiler = OtherThreads(), sys.getprofile()
    # They may draw from the global generator too, so it must not be set back.
    is_stopped_early = others.exist and _may_draw(function) and (profiler is None or callable(profiler))
    state = np.random.get_state(legacy=False)  # of the generator that serves where none is given
    try:
        with _stopping_draws(reason) if is_stopped_early else contextlib.nullcontext():
            yield
    finally:
        if pickle.dumps(np.random.get_state(legacy=False)) != pickle.dumps(state):
            if not others.may_have_run():
                np.random.set_state(state)  # so that the plain call draws what it would have
                raise reason
            if not is_stopped_early:
                _SUSPECTS.add(name_of(function))
                raise NotThisTime(f"function in which {name_of(function)} may have drawn random numbers")


def _may_draw(function: Any) -> bool:
    """Spares most statistics the hook, which is slow. Those that draw take a generator, or a `method`."""
    is_statistic = inspect.isfunction(function) and function.__module__.startswith(_STATISTICS)
    if not is_statistic or name_of(function) in _SUSPECTS:
        return True
    return not inspect.signature(function).parameters.keys().isdisjoint([*_SEEDS, "method"])


@contextlib.contextmanager
def _stopping_draws(reason: NotFusible) -> Iterator[None]:
    """Raises before SciPy's code on this thread can draw from the global generator."""
    theirs, generator = sys.getprofile(), np.random.mtrand._rand

    def hook(frame: types.FrameType, event: Any, arg: Any) -> None:
        if theirs is not None:
            theirs(frame, event, arg)
        if event == "return" and arg is generator:  # as `check_random_state` does
            raise reason
        if (
            event == "call"
            and package_of(frame.f_globals.get("__name__")) == "scipy"
            and _draws(frame.f_code)
        ):
            raise reason

    sys.setprofile(hook)
    try:
        yield
    finally:
        sys.setprofile(theirs)


@functools.lru_cache(maxsize=4096)
def _draws(code: types.CodeType) -> bool:
    """Tells code that names such as `np.random.randint`, or takes a distribution's own generator."""
    names = [use.argval for use in dis.get_instructions(code)] if "random" in code.co_names else []
    draws = [name for name in dir(np.random.RandomState) if not name.startswith("_")]
    is_named = any(first == "random" and second in draws for first, second in itertools.pairwise(names))
    return is_named or (code.co_name == "rvs" and "_random_state" in code.co_names)


@contextlib.contextmanager
def checking_data(tracer: Tracer) -> Iterator[None]:
    """Stands around the user's call. One that warns is declined, since a trace would warn only once."""
    start, may_peek = tracer.recording.steps_before, tracer.may_peek
    tracer.may_peek, tracer.peek_limit = True, _MOST_CONDITIONS
    try:
        with silenced_warnings() as caught:
            yield
        if caught:
            raise Declined
    except Exception:
        tracer.forget_peeks(start)
        raise
    finally:
        tracer.may_peek, tracer.peek_limit = may_peek, None
