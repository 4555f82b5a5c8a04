"""Leaves a function to the library, between the kernels that compute its operands and use its results."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._arrays.base import DTYPES
from ..._callers import caller
from ..._core import count_fallback
from ..._warnings import silenced_warnings
from ..modules import StandIn, original_of
from ..nests import Role
from ..numbers import Number, example
from ..scope import package_of
from ..tracing import NotFusible, NotThisTime, refuse
from . import outputs
from .arguments import by_name, leaves, mapped, name_of
from .array import Traced, refuse_selection
from .phantoms import axis_order, dense_strides

if TYPE_CHECKING:
    from .frontend import Tracer

_SIZED_BY_VALUES = frozenset(
    """argwhere compress extract flatnonzero intersect1d nonzero setdiff1d setxor1d trim_zeros union1d unique
    unique_all unique_counts unique_inverse unique_values where""".split()
)
_WRITING_FIRST = frozenset("at copyto fill_diagonal place put put_along_axis putmask setitem".split())
_RANDOM_ELEMENTS = 1 << 22
_PRODUCTS = frozenset([np.matmul, np.dot, np.einsum, np.inner, np.ndarray.dot])


def is_on_host(called: Any, twin: Any) -> bool:
    """Tells whether a call on constants may be made once, while tracing, with NumPy's `twin` of it."""
    if type(getattr(called, "__self__", called)).__module__.startswith("scipy.interpolate"):
        return False  # its data may change
    return called is not twin or not {
        package_of(getattr(x, "__module__", "")) for x in (called, type(called))
    } & {"cupy", "cupyx"}


def is_always_better(function: Any) -> bool:
    """Tells the library calls that are worth making from inside another of the library's functions."""
    return function in _PRODUCTS


def _writes_first(function: Any) -> bool:
    return getattr(function, "__name__", "") in _WRITING_FIRST or function in (
        np.ndarray.sort,
        np.ndarray.partition,
    )


class _Callee:
    """Makes the call with real arrays, and gives arrays alone. It writes only to copies."""

    def __init__(
        self,
        tracer: Tracer,
        function: Any,
        arguments: Any,
        operands: list[Any],
        written: list[Any],
        destroys: bool,
    ) -> None:
        self._xp, self._function, self._line = tracer.xp, function, caller()
        self.name = name_of(function)
        if getattr(function, "__objclass__", None) is np.ndarray:  # CuPy's arrays have their own methods
            self._function = lambda x, *args, **kwargs: getattr(x, function.__name__)(*args, **kwargs)
        positions = {id(x): k for k, x in enumerate(operands)}
        self._arguments = mapped(
            arguments, lambda x: _Operand(positions[id(x)]) if id(x) in positions else original_of(x)
        )
        self._scalars = [k for k, x in enumerate(operands) if type(x) is Traced and x._is_scalar]
        self._written = [positions[id(x)] for x in written]
        self._destroys = destroys
        self._writes_inputs = tracer.writes_inputs
        self.layouts: list[tuple[Any, Any]] = []  # the shape and type of each result
        self.copied: list[int] = []  # the results that would share an operand's memory

    def call(self, operands: Sequence[Any]) -> tuple[Any, list[Any]]:
        reals = list(operands)
        for k, real in enumerate(operands):
            if k in self._scalars:
                reals[k] = real[()]
            elif k in self._written or (self._destroys and hasattr(real, "flags")):
                reals[k] = real.copy("K")  # even a copy that the user made may be the caller's array here
            elif type(real) is np.ndarray:
                reals[k] = real.view()
                reals[k].flags.writeable = False  # so that a function that would write to it fails
        args, kwargs = mapped(self._arguments, lambda x: reals[x.position] if type(x) is _Operand else x)
        return self._function(*args, **kwargs), [reals[k] for k in self._written]

    def __call__(self, numbers: object, *operands: Any) -> list[Any]:
        count_fallback(self.name)
        try:
            results = [self._xp.asarray(x) for x in leaves(self.call(operands)) if _is_numeric(x)]
            if [(x.shape, x.dtype) for x in results[: len(self.layouts)]] != self.layouts:
                raise ValueError(f"the shapes or types that {self.name} gives depend on its operands' values")
        except Exception as error:
            if not self._writes_inputs[0]:  # nothing has changed yet, and the function may handle the error
                raise NotThisTime(f"function in which {self.name} failed or gave other shapes") from None
            error.args = (f"{self._line}: {error}",)
            raise
        return [x.copy() if k in self.copied else x for k, x in enumerate(results)]


class _Operand:
    def __init__(self, position: int) -> None:
        self.position = position


def _is_numeric(value: Any) -> bool:
    return (
        isinstance(value, int | float | complex)
        or getattr(getattr(value, "dtype", None), "name", "") in DTYPES
    )


def _rehearsed(tracer: Tracer, callee: _Callee, operands: list[Any]) -> tuple[Any, list[Any]]:
    """Only a real call tells the results' layouts. It gets made-up values first, since those cost nothing."""
    xp, arrays = tracer.xp, [x for x in operands if type(x) is Traced and x._known is None]

    def attempt(values: Sequence[Any]) -> tuple[Any, list[Any]]:
        given = dict(zip(map(id, arrays), values, strict=True))
        reals = [
            given[id(x)] if id(x) in given else xp.array(x._known) if type(x) is Traced else example(x)
            for x in operands
        ]
        with silenced_warnings(), np.errstate(all="ignore"):
            return callee.call(reals), reals

    try:
        return attempt([_made_up(xp, x) for x in arrays])
    except Exception:
        if not arrays:
            raise
    evaluate, slots = outputs.evaluator(tracer, arrays), tracer.recording.prepared(tracer.call.nodes)
    try:
        return attempt(evaluate([slots[k] for k in tracer.inputs]))
    except Exception:
        if tracer.call.only_plans:
            raise
        raise NotThisTime(f"function in which {callee.name} failed") from None


def _made_up(xp: Any, like: Traced) -> Any:
    """Floats are random where that is cheap, so that a matrix has full rank. Integers are valid indices."""
    if like.dtype.kind in "iub" or like.size > _RANDOM_ELEMENTS:
        return xp.broadcast_to(xp.asarray(np.array(like.dtype.kind not in "iub", like.dtype)), like.shape)
    return xp.asarray(np.asarray(np.random.default_rng(0).random(like.shape), like.dtype))


def call(tracer: Tracer, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Records the call, and gives its results."""
    name = getattr(function, "__name__", "")
    masks = [x for x in leaves(args[1:2]) if type(x) is Traced and x.dtype == bool and x._known is None]
    if (name in _SIZED_BY_VALUES and (name != "where" or len(args) == 1)) or (
        function is operator.getitem and masks
    ):
        refuse_selection()
    operands = list({id(x): x for x in leaves((args, kwargs)) if type(x) in (Traced, Number)}.values())
    kinds = [
        tracer.call.scope.kind_of(x)
        for x in leaves((args, kwargs))
        if not issubclass(type(x), Traced | Number | StandIn)
    ]
    if any(kind.role is Role.MUTABLE or (kind.put and kind.role is Role.IMMUTABLE) for kind in kinds):
        raise NotFusible(f"function that hands a function or an object to {name_of(function)}")
    named = by_name(function, args, kwargs)
    targets = [args[0] if _writes_first(function) else None, named.get("out"), named.get("output")]
    written = [x for x in leaves(targets) if type(x) is Traced or isinstance(x, np.ndarray)]
    destroys = named.get("copy") is False or any(key.startswith("overwrite") and named[key] for key in named)
    if any(type(x) is not Traced for x in written):
        refuse_real_target()
    callee = _Callee(tracer, function, (tuple(args), kwargs), operands, written, destroys)
    (returned, changed), reals = _rehearsed(tracer, callee, operands)
    fusion = tracer.fusion
    values = [
        x._value if type(x) is Traced else tracer.add_input(fusion.object_input(), x._slot, "number")
        for x in operands
    ]
    tracer.callees.append(callee)
    made = fusion.opaque(len(tracer.callees) - 1, callee.name, values, [])
    traced = _result_maker(tracer, callee, made, list(zip(operands, reals, strict=True)))
    in_place = {id(real): target for real, target in zip(changed, written, strict=True)}
    result = mapped(returned, lambda real: in_place.get(id(real), traced(real)))
    for target, real in zip(written, changed, strict=True):
        target._assign(traced(real)._value)
    of_python = {
        id(x) for x, real in zip(leaves(result), leaves(returned), strict=True) if type(real) in (bool, float)
    }
    return mapped(result, lambda x: tracer.peek(x) if id(x) in of_python else x)


def _result_maker(
    tracer: Tracer, callee: _Callee, made: Any, operands: list[tuple[Any, Any]]
) -> Callable[[Any], Any]:
    positions = iter(range(1 << 30))

    def traced(real: Any) -> Any:
        if real is None:
            return None
        is_scalar = type(real) in (bool, float) or isinstance(real, np.generic)
        if not _is_numeric(real) or not (is_scalar or type(real) is tracer.xp.ndarray):
            raise NotFusible(f"function in which {callee.name} gives a {type(real).__name__}")
        array, position = tracer.xp.asarray(real), next(positions)
        callee.layouts.append((array.shape, array.dtype))
        strides = dense_strides(array.shape, axis_order(array))
        value = tracer.fusion.opaque_result(made, position, DTYPES[array.dtype.name], array.shape, strides)
        small = np.ones(
            [min(size, 2) for size in array.shape],
            array.dtype,
            "F" if array.flags.f_contiguous and not array.flags.c_contiguous else "C",
        )
        result = tracer.fresh(value, array.shape, small[()] if is_scalar else small)
        for operand, given in operands:
            if not is_scalar and type(given) is type(array) and tracer.xp.may_share_memory(array, given):
                callee.copied.append(position)
                result._storage.borrowed = (operand._storage, operand._storage.value)
        return result

    return traced


def refuse_real_target() -> None:
    """Refuses a write into an array that was made out of the trace's sight."""
    refuse(
        "cannot write traced values into a real array",
        "Pass it as an argument, or make it in the fused function.",
    )
