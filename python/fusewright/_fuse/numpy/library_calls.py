"""Leaves a function to the library, between the kernels that compute its operands and use its results."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._arrays.base import DTYPES
from ..._callers import caller
from ..._core import count_fallback
from ..modules import original_of
from ..numbers import Number, example
from ..scope import package_of
from ..tracing import refuse
from . import outputs
from .array import Traced, refuse_selection
from .dispatch import leaves, mapped, name_of
from .phantoms import axis_order, dense_strides

if TYPE_CHECKING:
    from .frontend import Tracer

_SIZED_BY_VALUES = frozenset(
    """argwhere compress extract flatnonzero intersect1d nonzero setdiff1d setxor1d trim_zeros union1d unique
    unique_all unique_counts unique_inverse unique_values where""".split()
)
_WRITING_FIRST = frozenset("at copyto fill_diagonal place put put_along_axis putmask setitem".split())
_PRODUCTS = frozenset([np.matmul, np.dot, np.einsum, np.inner, np.ndarray.dot])


def is_on_host(called: Any, twin: Any) -> bool:
    """Tells whether NumPy can stand in for the function that was called."""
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
        self, xp: Any, function: Any, arguments: Any, operands: list[Any], written: list[Any]
    ) -> None:
        self._xp, self._function, self._line = xp, function, caller()
        self.name = name_of(function)
        if getattr(function, "__objclass__", None) is np.ndarray:  # CuPy's arrays have their own methods
            self._function = lambda x, *args, **kwargs: getattr(x, function.__name__)(*args, **kwargs)
        positions = {id(x): k for k, x in enumerate(operands)}
        self._arguments = mapped(
            arguments, lambda x: _Operand(positions[id(x)]) if id(x) in positions else original_of(x)
        )
        self._scalars = [k for k, x in enumerate(operands) if type(x) is Traced and x._is_scalar]
        self._written = [positions[id(x)] for x in written]
        self.copied: list[int] = []  # the results that would share an operand's memory

    def call(self, operands: Sequence[Any]) -> tuple[Any, list[Any]]:
        reals = list(operands)
        for k in self._scalars:
            reals[k] = reals[k][()]
        for k in self._written:
            reals[k] = reals[k].copy()
        args, kwargs = mapped(self._arguments, lambda x: reals[x.position] if type(x) is _Operand else x)
        return self._function(*args, **kwargs), [reals[k] for k in self._written]

    def __call__(self, numbers: object, *operands: Any) -> list[Any]:
        count_fallback(self.name)
        try:
            results = [self._xp.asarray(x) for x in leaves(self.call(operands)) if _is_numeric(x)]
        except (ValueError, IndexError) as error:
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
        for real in reals:
            if type(real) is np.ndarray:
                real.flags.writeable = False  # so that a function that would write to it fails
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            return callee.call(reals), reals

    try:
        return attempt(
            [
                xp.broadcast_to(xp.asarray(np.array(x.dtype.kind not in "iub", x.dtype)), x.shape)
                for x in arrays
            ]
        )
    except Exception:
        if not arrays:
            raise
    evaluate = outputs.evaluator(tracer, arrays)
    slots = tracer.recording.prepared(tracer.call.nodes)
    return attempt(evaluate([slots[k] for k in tracer.inputs]))


def call(tracer: Tracer, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Records the call, and gives its results."""
    name = getattr(function, "__name__", "")
    masks = [x for x in leaves(args[1:2]) if type(x) is Traced and x.dtype == bool and x._known is None]
    if (name in _SIZED_BY_VALUES and (name != "where" or len(args) == 1)) or (
        function is operator.getitem and masks
    ):
        refuse_selection()
    operands = list({id(x): x for x in leaves((args, kwargs)) if type(x) in (Traced, Number)}.values())
    written = [
        x for x in leaves([args[0] if _writes_first(function) else None, kwargs.get("out")]) if x is not None
    ]
    if any(type(x) is not Traced for x in written):
        refuse_real_target()
    callee = _Callee(tracer.xp, function, (tuple(args), kwargs), operands, written)
    (returned, changed), reals = _rehearsed(tracer, callee, operands)
    fusion = tracer.fusion
    values = [
        x._value if type(x) is Traced else tracer.add_input(fusion.object_input(), x._slot, "number")
        for x in operands
    ]
    tracer.callees.append(callee)
    made = fusion.opaque(len(tracer.callees) - 1, callee.name, values, [])
    traced = _result_maker(tracer, callee, made, list(zip(operands, reals, strict=True)))
    targets = {id(real): target for real, target in zip(changed, written, strict=True)}
    result = mapped(returned, lambda real: targets.get(id(real), traced(real)))
    for target, real in zip(written, changed, strict=True):
        target._assign(traced(real)._value)
    return result


def _result_maker(
    tracer: Tracer, callee: _Callee, made: Any, operands: list[tuple[Any, Any]]
) -> Callable[[Any], Any]:
    positions = iter(range(1 << 30))

    def traced(real: Any) -> Any:
        if real is None:
            return None
        is_scalar = isinstance(real, bool | np.generic)
        if not _is_numeric(real) or not (is_scalar or type(real) is tracer.xp.ndarray):
            refuse(f"{callee.name} gives a {type(real).__name__}, which cannot be traced", "Call it outside.")
        array, position = tracer.xp.asarray(real), next(positions)
        strides = dense_strides(array.shape, axis_order(array))
        value = tracer.fusion.opaque_result(made, position, DTYPES[array.dtype.name], array.shape, strides)
        small = np.ones(
            [min(size, 2) for size in array.shape],
            array.dtype,
            "F" if array.flags.f_contiguous and not array.flags.c_contiguous else "C",
        )
        result = tracer.fresh(value, array.shape, small[()] if is_scalar else small)
        result._storage.is_python_bool = type(real) is bool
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
