"""The elementwise functions."""

from __future__ import annotations

import builtins
import enum
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from .. import _core
from .._core import Fusion, Value
from . import dtypes, operands
from .dtypes import ElementType
from .trace import active_trace, broadcast_shapes
from .traced import Operand, Traced

_Unary: TypeAlias = Callable[[Operand], Traced]
_Binary: TypeAlias = Callable[[Operand, Operand], Traced]
_Body: TypeAlias = Callable[[Fusion, Sequence[Value]], Value]
# These give the same result whether an operand wraps before or the result after.
_MODULAR = frozenset(("add", "subtract", "multiply", "bitwise_and", "bitwise_or", "bitwise_xor"))


class _Rule(enum.Enum):
    SAME = enum.auto()  # computes in the operands' common type, and gives it
    FLOAT = enum.auto()  # likewise, but integers become float32
    TEST = enum.auto()  # compares in the common type, and gives bool
    LOGIC = enum.auto()  # takes operands as bool


def _working_type(rule: _Rule, values: Sequence[Operand]) -> ElementType:
    if rule is _Rule.LOGIC:
        return dtypes.bool
    dtype = operands.result_type(values)
    if rule is _Rule.FLOAT and dtype._category != dtypes.FLOATING:
        return dtypes.float64 if all(map(operands.is_number, values)) else dtypes.float32
    if rule is _Rule.TEST and dtype._category == dtypes.INTEGER:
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
        exact = operands.is_number(value) and rule is not _Rule.TEST
        return operands.cast(trace, operands.converted(trace, value, wide if exact else dtype), wide)

    result = body(trace.fusion, [widened(value) for value in values])
    return Traced(trace, result if rule is _Rule.TEST else operands.cast(trace, result, dtype), shape)


def _operation(name: str) -> _Body:
    return lambda fusion, values: _core.op_apply(fusion, name, values)


def _primitive(name: str) -> _Body:
    return lambda fusion, values: fusion.map(name, values)


def _sign(fusion: Fusion, values: Sequence[Value]) -> Value:
    is_nan = fusion.map("ne", [values[0], values[0]])
    return fusion.map("where", [is_nan, values[0], _core.op_apply(fusion, "sign", values)])


def _named(function: Any, name: str, doc: str) -> Any:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def _unary(name: str, rule: _Rule, doc: str, body: _Body | None = None) -> _Unary:
    def function(x: Operand, /) -> Traced:
        return _apply(name, rule, body or _operation(name), [x])

    return _named(function, name, doc)  # type: ignore[no-any-return]


def _binary(name: str, rule: _Rule, doc: str, body: _Body | None = None) -> _Binary:
    def function(x1: Operand, x2: Operand, /) -> Traced:
        return _apply(name, rule, body or _operation(name), [x1, x2])

    return _named(function, name, doc)  # type: ignore[no-any-return]


abs = _unary("abs", _Rule.SAME, "Gives the absolute value.")
acos = _unary("acos", _Rule.FLOAT, "Gives the inverse cosine.")
acosh = _unary("acosh", _Rule.FLOAT, "Gives the inverse hyperbolic cosine.")
asin = _unary("asin", _Rule.FLOAT, "Gives the inverse sine.")
asinh = _unary("asinh", _Rule.FLOAT, "Gives the inverse hyperbolic sine.")
atan = _unary("atan", _Rule.FLOAT, "Gives the inverse tangent.")
atanh = _unary("atanh", _Rule.FLOAT, "Gives the inverse hyperbolic tangent.")
bitwise_invert = _unary("bitwise_invert", _Rule.SAME, "Gives `~x`.", _operation("bitwise_not"))
ceil = _unary("ceil", _Rule.SAME, "Gives the least whole number that is not below x.")
cos = _unary("cos", _Rule.FLOAT, "Gives the cosine.")
cosh = _unary("cosh", _Rule.FLOAT, "Gives the hyperbolic cosine.")
erf = _unary("erf", _Rule.FLOAT, "Gives the error function.")
erfc = _unary("erfc", _Rule.FLOAT, "Gives `1 - erf(x)`, accurate also for large x.")
erfinv = _unary("erfinv", _Rule.FLOAT, "Gives the inverse of `erf`.")
exp = _unary("exp", _Rule.FLOAT, "Gives e to the power x.")
exp2 = _unary("exp2", _Rule.FLOAT, "Gives 2 to the power x.")
expm1 = _unary("expm1", _Rule.FLOAT, "Gives `exp(x) - 1`, accurate also near 0.")
floor = _unary("floor", _Rule.SAME, "Gives the largest whole number that is not above x.")
isfinite = _unary("isfinite", _Rule.TEST, "Gives True where x is neither infinite nor NaN.")
isinf = _unary("isinf", _Rule.TEST, "Gives True where x is infinite.")
isnan = _unary("isnan", _Rule.TEST, "Gives True where x is NaN.")
lgamma = _unary("lgamma", _Rule.FLOAT, "Gives the logarithm of the gamma function's absolute value.")
log = _unary("log", _Rule.FLOAT, "Gives the natural logarithm.")
log10 = _unary("log10", _Rule.FLOAT, "Gives the logarithm to base 10.")
log1p = _unary("log1p", _Rule.FLOAT, "Gives `log(1 + x)`, accurate also near 0.")
log2 = _unary("log2", _Rule.FLOAT, "Gives the logarithm to base 2.")
logical_not = _unary("logical_not", _Rule.LOGIC, "Gives True where x is zero.")
negative = _unary("negative", _Rule.SAME, "Gives `-x`.", _operation("neg"))
positive = _unary("positive", _Rule.SAME, "Gives `+x`.", _primitive("copy"))
reciprocal = _unary("reciprocal", _Rule.FLOAT, "Gives `1 / x`.")
relu = _unary("relu", _Rule.SAME, "Gives `maximum(x, 0)`.")
round = _unary("round", _Rule.SAME, "Gives the nearest whole number; a tie goes to the even one.")
rsqrt = _unary("rsqrt", _Rule.FLOAT, "Gives `1 / sqrt(x)`.")
sigmoid = _unary("sigmoid", _Rule.FLOAT, "Gives `1 / (1 + exp(-x))`.")
sign = _unary("sign", _Rule.SAME, "Gives -1, 0 or 1, or NaN for NaN.", _sign)
signbit = _unary("signbit", _Rule.TEST, "Gives True where the sign bit is set.")
silu = _unary("silu", _Rule.FLOAT, "Gives `x * sigmoid(x)`.")
sin = _unary("sin", _Rule.FLOAT, "Gives the sine.")
sinh = _unary("sinh", _Rule.FLOAT, "Gives the hyperbolic sine.")
sqrt = _unary("sqrt", _Rule.FLOAT, "Gives the square root.")
tan = _unary("tan", _Rule.FLOAT, "Gives the tangent.")
tanh = _unary("tanh", _Rule.FLOAT, "Gives the hyperbolic tangent.")
trunc = _unary("trunc", _Rule.SAME, "Gives the whole part.")

add = _binary("add", _Rule.SAME, "Gives `x1 + x2`.")
atan2 = _binary("atan2", _Rule.FLOAT, "Gives the angle of the point (x2, x1).")
bitwise_and = _binary("bitwise_and", _Rule.SAME, "Gives `x1 & x2`.")
bitwise_left_shift = _binary("bitwise_left_shift", _Rule.SAME, "Gives `x1 << x2`.")
bitwise_or = _binary("bitwise_or", _Rule.SAME, "Gives `x1 | x2`.")
bitwise_right_shift = _binary("bitwise_right_shift", _Rule.SAME, "Gives `x1 >> x2`.")
bitwise_xor = _binary("bitwise_xor", _Rule.SAME, "Gives `x1 ^ x2`.")
copysign = _binary("copysign", _Rule.FLOAT, "Gives x1 with the sign of x2.", _primitive("copysign"))
divide = _binary("divide", _Rule.FLOAT, "Gives `x1 / x2`.", _primitive("div"))
equal = _binary("equal", _Rule.TEST, "Gives `x1 == x2`.", _primitive("eq"))
floor_divide = _binary("floor_divide", _Rule.SAME, "Gives `x1 // x2`.", _primitive("floor_div"))
greater = _binary("greater", _Rule.TEST, "Gives `x1 > x2`.", _primitive("gt"))
greater_equal = _binary("greater_equal", _Rule.TEST, "Gives `x1 >= x2`.", _primitive("ge"))
hypot = _binary("hypot", _Rule.FLOAT, "Gives `sqrt(x1**2 + x2**2)`, without overflow.", _primitive("hypot"))
less = _binary("less", _Rule.TEST, "Gives `x1 < x2`.", _primitive("lt"))
less_equal = _binary("less_equal", _Rule.TEST, "Gives `x1 <= x2`.", _primitive("le"))
logaddexp = _binary(
    "logaddexp", _Rule.FLOAT, "Gives `log(exp(x1) + exp(x2))`, without overflow.", _primitive("logaddexp")
)
logical_and = _binary("logical_and", _Rule.LOGIC, "Gives True where neither is zero.")
logical_or = _binary("logical_or", _Rule.LOGIC, "Gives True where either is not zero.")
logical_xor = _binary("logical_xor", _Rule.LOGIC, "Gives True where just one is zero.", _primitive("bit_xor"))
maximum = _binary("maximum", _Rule.SAME, "Gives the larger, or NaN if either is NaN.")
minimum = _binary("minimum", _Rule.SAME, "Gives the smaller, or NaN if either is NaN.")
multiply = _binary("multiply", _Rule.SAME, "Gives `x1 * x2`.", _primitive("mul"))
not_equal = _binary("not_equal", _Rule.TEST, "Gives `x1 != x2`.", _primitive("ne"))
pow = _binary("pow", _Rule.SAME, "Gives `x1 ** x2`.")
remainder = _binary("remainder", _Rule.SAME, "Gives `x1 % x2`, which has the sign of x2.")
subtract = _binary("subtract", _Rule.SAME, "Gives `x1 - x2`.", _primitive("sub"))


def square(x: Operand, /) -> Traced:
    """Gives `x * x`."""
    return _apply("square", _Rule.SAME, _primitive("mul"), [x, x])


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

    return _apply("clip", _Rule.SAME, body, [x, *(bound for _, bound in steps)])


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
