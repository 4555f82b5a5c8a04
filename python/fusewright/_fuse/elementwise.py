"""The elementwise functions. Most follow from the table in ir/definition/elementwise.cpp."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Sequence
from typing import TypeAlias

from .. import _core
from .._core import ElementwiseRule as _Rule, Fusion, Value
from .._op_table import function_for
from . import dtypes, operands
from .dtypes import ElementType
from .trace import active_trace, broadcast_shapes
from .traced import Operand, Traced

_Body: TypeAlias = Callable[[Fusion, Sequence[Value]], Value]
# These give the same result whether an operand wraps before or the result after.
_MODULAR = frozenset(("add", "subtract", "multiply", "bitwise_and", "bitwise_or", "bitwise_xor"))


def _working_type(rule: _Rule, values: Sequence[Operand]) -> ElementType:
    if rule == _Rule.LOGICAL:
        return dtypes.bool
    dtype = operands.result_type(values)
    if rule == _Rule.FLOAT and dtype._category != dtypes.FLOATING:
        return dtypes.float64 if all(map(operands.is_number, values)) else dtypes.float32
    if rule == _Rule.PREDICATE and dtype._category == dtypes.INTEGER:
        limits = dtypes.iinfo(dtype)
        if any(isinstance(value, int) and not limits.min <= value <= limits.max for value in values):
            return dtypes.int64
    return dtype


def _apply(name: str, rule: _Rule, body: _Body, given: Sequence[object]) -> Traced:
    trace = active_trace(name)
    values = [operands.operand(name, value) for value in given]
    shape = broadcast_shapes(name, [operands.shape_of(value) for value in values])
    dtype = _working_type(rule, values)
    if name not in _MODULAR:
        operands.check_fits(name, values, dtype)
    wide = dtypes.computed_in(dtype)

    def widened(value: Operand) -> Value:
        # As in PyTorch, arithmetic does not round a number to a narrow float, though a comparison does.
        exact = operands.is_number(value) and rule != _Rule.PREDICATE
        return operands.cast(trace, operands.converted(trace, value, wide if exact else dtype), wide)

    result = body(trace.fusion, [widened(value) for value in values])
    return Traced(trace, result if rule == _Rule.PREDICATE else operands.cast(trace, result, dtype), shape)


def _primitive(name: str) -> _Body:
    return lambda fusion, values: fusion.map(name, values)


def _function(op: _core.ElementwiseOp) -> Callable[..., Traced]:
    name, rule = op.array_name, op.rule
    return function_for(op, name, lambda *given: _apply(name, rule, op.apply, given))


FROM_TABLE: dict[str, Callable[..., Traced]] = {
    op.array_name: _function(op) for op in _core.ELEMENTWISE_OPS if op.array_name
}
globals().update(FROM_TABLE)


def sign(x: Operand, /) -> Traced:
    """Gives -1, 0 or 1, or NaN for NaN."""

    def body(fusion: Fusion, values: Sequence[Value]) -> Value:
        is_nan = fusion.map("ne", [values[0], values[0]])
        return fusion.map("where", [is_nan, values[0], _core.op_apply(fusion, "sign", values)])

    return _apply("sign", _Rule.PROMOTE, body, [x])


def silu(x: Operand, /) -> Traced:
    """Gives `x * sigmoid(x)`."""
    return _apply("silu", _Rule.FLOAT, lambda fusion, values: fusion.silu(values[0]), [x])


def square(x: Operand, /) -> Traced:
    """Gives `x * x`."""
    return _apply("square", _Rule.PROMOTE, _primitive("mul"), [x, x])


def nextafter(x1: Operand, x2: Operand, /) -> Traced:
    """Gives the float32 or float64 that follows x1 in the direction of x2."""
    result = _apply("nextafter", _Rule.FLOAT, _primitive("nextafter"), [x1, x2])
    if dtypes.computed_in(result.dtype) is not result.dtype:
        raise TypeError(f"nextafter: the dtype must be float32 or float64, but is {result.dtype.name}")
    return result


def gelu(x: Operand, /, *, approximate: str = "none") -> Traced:
    """Gives x times the normal distribution function of x or, with "tanh", its usual approximation."""
    if approximate not in ("none", "tanh"):
        raise ValueError(f"gelu: approximate must be 'none' or 'tanh', but is {approximate!r}")
    return _apply("gelu", _Rule.FLOAT, lambda fusion, v: fusion.gelu(v[0], approximate == "tanh"), [x])


def clip(x: Operand, /, min: Operand | None = None, max: Operand | None = None) -> Traced:
    """Limits the values to a range. NaN stays NaN."""
    x = operands.operand("clip", x)
    min, max = (None if bound is None else operands.operand("clip", bound) for bound in (min, max))
    dtype = operands.result_type([value for value in (x, min, max) if value is not None])
    if dtype._category == dtypes.INTEGER:  # a bound that the type cannot reach limits nothing
        limits = dtypes.iinfo(dtype)
        min = builtins.max(min, limits.min) if isinstance(min, int) else min
        max = builtins.min(max, limits.max) if isinstance(max, int) else max
    steps = [(op, bound) for op, bound in (("max", min), ("min", max)) if bound is not None]

    def body(fusion: Fusion, values: Sequence[Value]) -> Value:
        result = fusion.map("copy", values[:1])
        for (op, _), bound in zip(steps, values[1:], strict=True):
            result = fusion.map(op, [result, bound])
        return result

    return _apply("clip", _Rule.PROMOTE, body, [x, *(bound for _, bound in steps)])


def where(condition: Operand, x1: Operand, x2: Operand, /) -> Traced:
    """Gives x1 where the condition holds, and x2 elsewhere."""
    trace = active_trace("where")
    values = [operands.operand("where", value) for value in (condition, x1, x2)]
    shape = broadcast_shapes("where", [operands.shape_of(value) for value in values])
    dtype = operands.result_type(values[1:])
    if all(map(operands.is_number, values[1:])) and not operands.is_number(values[0]):
        dtype = operands.default_type(dtype)
    operands.check_fits("where", values[1:], dtype)
    types = (dtypes.bool, dtype, dtype)
    chosen = [operands.converted(trace, *pair) for pair in zip(values, types, strict=True)]
    return Traced(trace, trace.fusion.map("where", chosen), shape)


def astype(x: Operand, dtype: object, /) -> Traced:
    """Gives a new array of the values in this type, which may be any library's."""
    trace, value = active_trace("astype"), operands.operand("astype", x)
    element = dtypes.element_type(dtype, "astype: dtype")
    if operands.is_number(value):
        return operands.filled(trace, (), (), value, element)
    result = operands.converted(trace, value, element)
    if element is operands.type_of(value):
        result = trace.fusion.map("copy", [result])
    return Traced(trace, result, operands.shape_of(value))
