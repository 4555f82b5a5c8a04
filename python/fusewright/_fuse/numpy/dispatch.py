"""Decides how one call of a NumPy function is traced.

In order: a rule generates it; NumPy's own Python code for it runs on traced arrays; it is computed now,
if all its arrays are constants; or it becomes a library call.
"""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._arrays.base import DTYPES
from ..._progress import LOG
from ..numbers import Number
from ..tracing import NotFusible, Untraceable
from . import library_calls, rules, scipy_code, stand_ins
from .arguments import layout_of, leaves, mapped, name_of, real_of, unknowns
from .array import Selection, Traced, refuse_selection
from .memory import Declined
from .rules.registry import CREATING, Rule

if TYPE_CHECKING:
    from .frontend import Tracer

_KNOWN_ELEMENTS = 4096  # the largest result whose values are worked out while tracing
_INLINED_PRIMITIVES = 5000  # a library's function that records more has a loop over elements
# These look at files or at addresses.
_OF_THE_MOMENT = frozenset(
    getattr(np, name) for name in "fromfile genfromtxt load loadtxt may_share_memory shares_memory".split()
)
# NumPy's code for these needs one condition as a Python bool, which each call computes before the rest.
_BRANCHING = frozenset([np.allclose, np.array_equal, np.array_equiv, np.gradient, np.nanargmax, np.nanargmin])
# These look only at types and shapes.
_QUESTIONS = frozenset(
    getattr(np, name)
    for name in """can_cast common_type iscomplexobj isfortran isrealobj isscalar issubdtype iterable ndim
    result_type shape size""".split()
)


def dispatch(tracer: Tracer, function: Any, args: Sequence[Any], kwargs: dict[str, Any], own: Any) -> Any:
    """Is `Tracer.dispatch`."""
    if not scipy_code.is_scipys(function):
        return _dispatch(tracer, function, args, kwargs, own)
    with scipy_code.without_chance(function, args, kwargs, is_users_call=not tracer.depth):
        return _dispatch(tracer, function, args, kwargs, own)


def _dispatch(tracer: Tracer, function: Any, args: Sequence[Any], kwargs: dict[str, Any], own: Any) -> Any:
    if function in _OF_THE_MOMENT and not tracer.depth:
        raise NotFusible(f"function that calls {name_of(function)}")
    if function in _QUESTIONS:
        return function(*mapped(tuple(args), layout_of), **kwargs)
    if scipy_code.asks_about_the_library(function):
        return stand_ins.wrapped(function(*mapped(tuple(args), layout_of), **kwargs), "numpy", None)
    given = list(leaves((args, kwargs)))
    if function not in CREATING and not any(type(x) in (Traced, Number, Selection) for x in given):
        if library_calls.is_on_host(own or function, function):
            return _finished(tracer, _computed_now(tracer, function, args, kwargs))
        return _finished(tracer, library_calls.call(tracer, own or function, args, kwargs))
    is_known = not unknowns(given) and library_calls.is_on_host(function, function)
    reals = mapped((tuple(args), kwargs), real_of) if is_known else None
    constants = {x._storage: x._storage.known for x in given if is_known and type(x) is Traced}
    generate = rules.find(function)
    try:
        if any(type(x) is Selection for x in given) and not rules.takes_selections(function):
            raise Declined
        with tracer.attempt():
            result = (
                _generated(tracer, generate, args, kwargs)
                if generate
                else _inlined(tracer, function, args, kwargs)
            )
    except Exception as error:
        # These rules raise only what NumPy has told them.
        is_strict = function in (operator.getitem, operator.setitem) or isinstance(function, np.ufunc)
        is_strict |= function in (np.reshape, np.ndarray.reshape) and kwargs.get("copy") is False
        if is_strict and not isinstance(error, Declined):
            tracer.refusal = error if isinstance(error, Untraceable) else tracer.refusal
            raise
        if not is_known and tracer.depth and not library_calls.is_always_better(function):
            raise
        LOG.debug("%s is not generated: %r", name_of(function), error, exc_info=True)
    else:
        if reals is not None and generate is not None:
            result = _with_contents(result, function, reals, constants)
        return _finished(tracer, result)
    if any(type(x) is Selection for x in given):
        refuse_selection()
    if is_known:
        return _finished(tracer, _computed_now(tracer, function, args, kwargs))
    return _finished(tracer, library_calls.call(tracer, own or function, args, kwargs))


def _generated(tracer: Tracer, generate: Rule, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Takes care of `out` for all rules but those of ufuncs, which get a tuple."""
    kwargs = {key: x for key, x in kwargs.items() if x is not np._NoValue}
    out = None if type(kwargs.get("out")) is tuple else kwargs.pop("out", None)
    with np.errstate(all="ignore"):
        result = generate(tracer, *args, **kwargs)
    if out is None:
        return result
    if type(out) is not Traced or (out.shape, out.dtype) != (result.shape, result.dtype):
        raise Declined
    out._assign(result._value)
    return out


def _inlined(tracer: Tracer, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    source = stand_ins.on_stand_ins(function)
    if source is None:
        raise Declined
    if tracer.depth == 1:
        tracer.inlining_limit = tracer.fusion.primitive_count + _INLINED_PRIMITIVES
    may_peek, is_scipys = tracer.may_peek, scipy_code.is_scipys(function) and tracer.xp is np
    if is_scipys:  # its helpers hand one another the namespace
        args, kwargs = (
            [*map(scipy_code.traceable, args)],
            {k: scipy_code.traceable(x) for k, x in kwargs.items()},
        )
    else:
        tracer.may_peek = function in _BRANCHING and tracer.xp is np
    try:
        with (
            scipy_code.checking_data(tracer) if is_scipys and tracer.depth == 1 else contextlib.nullcontext()
        ):
            return source(*args, **kwargs)
    finally:
        tracer.may_peek = may_peek
        tracer.inlining_limit = None if tracer.depth == 1 else tracer.inlining_limit


def _with_contents(result: Any, function: Any, reals: Any, constants: dict[Any, Any]) -> Any:
    """Works out the values of what was generated from constants, so that Python may look at them."""
    made = [x for x in leaves(result) if type(x) is Traced and x._storage not in constants and not x._views]
    has_written = any(storage.known is None for storage in constants)
    if not (made or has_written) or any(x.size > _KNOWN_ELEMENTS for x in made):
        return result
    real = function(*reals[0], **{key: x for key, x in reals[1].items() if key != "device"})
    for storage, known in constants.items():
        storage.known = known
    for traced, contents in zip(leaves(result), leaves(real), strict=False):
        if any(traced is x for x in made):
            traced._storage.known = np.asarray(contents)
    return result


def _computed_now(tracer: Tracer, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    operands = [(x, x._known) for x in leaves((args, kwargs)) if type(x) is Traced]
    before = [real.tobytes() for _, real in operands]
    reals = {id(x): real for x, real in operands}
    args, kwargs = mapped((tuple(args), kwargs), lambda x: reals[id(x)] if id(x) in reals else real_of(x))
    result = function(*args, **kwargs)
    for (operand, real), contents in zip(operands, before, strict=True):
        if real.tobytes() != contents:
            operand._storage.value = None

    def traced(real: Any) -> Any:
        if type(real) is not np.ndarray or real.dtype.name not in DTYPES:
            return real
        base = next((x for x, own in operands if real is own or np.may_share_memory(real, own)), None)
        if base is not None and real is reals[id(base)]:
            return base
        array = tracer.known(real.copy("K"))
        if base is not None:
            array._storage.borrowed = (base._storage, tracer.value_of(base._storage))
        return array

    return mapped(result, traced)


def _finished(tracer: Tracer, result: Any) -> Any:
    """CuPy has no scalars, and a NumPy scalar that is known is best given as it is."""

    def finish(leaf: Any) -> Any:
        if type(leaf) is not Traced or not leaf._is_scalar:
            return leaf
        if tracer.xp is not np and not tracer.depth:
            return Traced(tracer, leaf._storage, leaf._phantom)
        return leaf if leaf._known is None else leaf._known

    if tracer.inlining_limit is not None and tracer.fusion.primitive_count > tracer.inlining_limit:
        raise Declined
    return (
        mapped(result, finish) if any(type(x) is Traced and x._is_scalar for x in leaves(result)) else result
    )
