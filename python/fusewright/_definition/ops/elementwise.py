"""The elementwise part of `fd.ops`. The type rules are in ir/definition/elementwise.cpp."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, TypeVar

from ... import _core
from ..._datatype import DataType
from ..handles import Operand, Value
from ..recording import Call, Recording

_Method = TypeVar("_Method", bound=Callable[..., Value])


def _named(method: _Method, name: str, doc: str) -> _Method:
    method.__name__ = method.__qualname__ = name
    method.__doc__ = doc
    return method


def _unary(name: str, doc: str) -> Callable[[Elementwise, Operand], Value]:
    def method(self: Elementwise, x: Operand, /) -> Value:
        return self._recording.apply(name, x)

    return _named(method, name, doc)


def _binary(name: str, doc: str) -> Callable[[Elementwise, Operand, Operand], Value]:
    def method(self: Elementwise, a: Operand, b: Operand, /) -> Value:
        return self._recording.apply(name, a, b)

    return _named(method, name, doc)


class Elementwise:
    """Operations on tensors, scalars and Python numbers. Shapes broadcast; scalars alone give a scalar."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording

    acos = _unary("acos", "The inverse cosine.")
    acosh = _unary("acosh", "The inverse hyperbolic cosine.")
    asin = _unary("asin", "The inverse sine.")
    asinh = _unary("asinh", "The inverse hyperbolic sine.")
    atan = _unary("atan", "The inverse tangent.")
    atanh = _unary("atanh", "The inverse hyperbolic tangent.")
    cos = _unary("cos", "The cosine.")
    cosh = _unary("cosh", "The hyperbolic cosine.")
    sin = _unary("sin", "The sine.")
    sinh = _unary("sinh", "The hyperbolic sine.")
    tan = _unary("tan", "The tangent.")
    tanh = _unary("tanh", "The hyperbolic tangent.")
    exp = _unary("exp", "e to the power x.")
    exp2 = _unary("exp2", "2 to the power x.")
    expm1 = _unary("expm1", "exp(x) - 1, accurate near 0.")
    log = _unary("log", "The natural logarithm.")
    log10 = _unary("log10", "The logarithm to base 10.")
    log1p = _unary("log1p", "log(1 + x), accurate near 0.")
    log2 = _unary("log2", "The logarithm to base 2.")
    erf = _unary("erf", "The error function.")
    erfc = _unary("erfc", "1 - erf(x), accurate for large x.")
    erfinv = _unary("erfinv", "The inverse of erf.")
    erfcinv = _unary("erfcinv", "The inverse of erfc.")
    lgamma = _unary("lgamma", "The logarithm of the gamma function's magnitude.")
    reciprocal = _unary("reciprocal", "1 / x.")
    rsqrt = _unary("rsqrt", "1 / sqrt(x).")
    sqrt = _unary("sqrt", "The square root.")
    sigmoid = _unary("sigmoid", "1 / (1 + exp(-x)).")
    neg = _unary("neg", "-x.")
    abs = _unary("abs", "The magnitude.")
    ceil = _unary("ceil", "Rounds up.")
    floor = _unary("floor", "Rounds down.")
    trunc = _unary("trunc", "Rounds towards zero.")
    round = _unary("round", "Rounds to the nearest whole number; ties go to the even one.")
    frac = _unary("frac", "x - trunc(x).")
    relu = _unary("relu", "max(x, 0); NaN stays.")
    silu = _unary("silu", "x * sigmoid(x), for floats.")
    sign = _unary("sign", "-1, 0 or 1; NaN gives 0.")
    set = _unary("set", "A copy.")
    segment_set = _unary("segment_set", "A copy that is stored in memory.")
    real = _unary("real", "The real part.")
    imag = _unary("imag", "The imaginary part of a complex value.")
    isfinite = _unary("isfinite", "Whether x is neither infinite nor NaN.")
    isinf = _unary("isinf", "Whether x is infinite.")
    isnan = _unary("isnan", "Whether x is NaN.")
    isneginf = _unary("isneginf", "Whether x is minus infinity.")
    isposinf = _unary("isposinf", "Whether x is plus infinity.")
    isreal = _unary("isreal", "Whether the imaginary part is zero.")
    signbit = _unary("signbit", "Whether the sign bit is set, as it is in -0.0.")
    logical_not = _unary("logical_not", "Whether x is zero.")
    bitwise_not = _unary("bitwise_not", "Flips every bit of an integer or a bool.")

    logical_and = _binary("logical_and", "Whether both are nonzero.")
    logical_or = _binary("logical_or", "Whether either is nonzero.")
    bitwise_and = _binary("bitwise_and", "a & b, for integers and bools.")
    bitwise_or = _binary("bitwise_or", "a | b, for integers and bools.")
    bitwise_xor = _binary("bitwise_xor", "a ^ b, for integers and bools.")
    bitwise_left_shift = _binary("bitwise_left_shift", "a << b.")
    bitwise_right_shift = _binary("bitwise_right_shift", "a >> b, keeping the sign.")
    logical_right_shift = _binary("logical_right_shift", "a >> b, filling with zeros.")
    gcd = _binary("gcd", "The greatest common divisor.")
    add = _binary("add", "a + b.")
    sub = _binary("sub", "a - b.")
    mul = _binary("mul", "a * b.")
    pow = _binary("pow", "a to the power b.")
    minimum = _binary("minimum", "The smaller; NaN wins.")
    maximum = _binary("maximum", "The larger; NaN wins.")
    div = _binary("div", "a / b; integers truncate towards zero.")
    truediv = _binary("truediv", "a / b; integers are divided as floats.")
    atan2 = _binary("atan2", "The angle of the point with y = a and x = b.")
    mod = _binary("mod", "C's %: the remainder with the sign of a.")
    fmod = _binary("fmod", "The remainder with the sign of a.")
    remainder = _binary("remainder", "Python's %: the remainder with the sign of b.")
    nextafter = _binary("nextafter", "The next float after a, towards b.")
    eq = _binary("eq", "a == b.")
    ne = _binary("ne", "a != b.")
    lt = _binary("lt", "a < b.")
    le = _binary("le", "a <= b.")
    gt = _binary("gt", "a > b.")
    ge = _binary("ge", "a >= b.")

    def where(self, condition: Operand, a: Operand, b: Operand, /) -> Value:
        """Takes a where the Bool condition holds, and b elsewhere. Narrow floats stay narrow."""
        return self._recording.apply("where", condition, a, b)

    def lerp(self, start: Operand, end: Operand, weight: Operand, /) -> Value:
        """Gives start + weight * (end - start)."""
        return self._recording.apply("lerp", start, end, weight)

    def addcmul(self, a: Operand, b: Operand, c: Operand, scale: Operand, /) -> Value:
        """Gives a + b * c * scale."""
        return self._recording.apply("addcmul", a, b, c, scale)

    def add_alpha(self, a: Operand, b: Operand, alpha: Operand, /) -> Value:
        """Gives a + b * alpha."""
        return self._recording.apply("add_alpha", a, b, alpha)

    def sub_alpha(self, a: Operand, b: Operand, alpha: Operand, /) -> Value:
        """Gives a - b * alpha."""
        return self._recording.apply("sub_alpha", a, b, alpha)

    def threshold(self, x: Operand, threshold: Operand, value: Operand, /) -> Value:
        """Takes value where x <= threshold, and x elsewhere. The type is that of x."""
        return self._recording.apply("threshold", x, threshold, value)

    def clamp(self, arg: Operand, min_val: Operand | None = None, max_val: Operand | None = None) -> Value:
        """Limits arg to the bounds that are given, and keeps its type. NaN stays."""
        call = Call(self._recording, "clamp")
        x = call.operand("arg", arg)
        low = call.optional(call.operand, "min_val", min_val)
        high = call.optional(call.operand, "max_val", max_val)
        return call.result(_core.op_clamp(call.fusion, x, low, high))

    def cast(self, arg: Operand, dtype: DataType) -> Value:
        """Converts to another type. Floats round to the nearest even, or truncate to integers."""
        call = Call(self._recording, "cast")
        return call.result(call.fusion.cast(call.operand("arg", arg), call.dtype("dtype", dtype)))

    def gelu(self, arg: Operand, approximate: Literal["none", "tanh"] = "none") -> Value:
        """The Gaussian error linear unit, as in PyTorch. It keeps the floating type of arg."""
        call = Call(self._recording, "gelu")
        x = call.operand("arg", arg)
        if not isinstance(approximate, str) or approximate not in ("none", "tanh"):
            call.reject("approximate", "'none' or 'tanh'", approximate, ValueError)
        call.keep("approximate", approximate)
        return call.result(call.fusion.gelu(x, approximate == "tanh"))
