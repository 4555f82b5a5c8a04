"""SciPy's special functions. They are found by name, so that SciPy need not be imported."""

from __future__ import annotations

import math
import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from ...._core import Fusion, Value
from ..memory import Declined
from .registry import Rule
from .ufuncs import Body, primitive

if TYPE_CHECKING:
    from ..frontend import Tracer


def _where(f: Fusion, test: str, x: Value, limit: float, then: Value | float, otherwise: Value) -> Value:
    return f.map("where", [f.map(test, [x, limit]), then, otherwise])


def _times(log: str) -> Body:
    def body(f: Fusion, x: Value, y: Value) -> Value:
        vanishes = f.map("bit_and", [f.map("eq", [x, 0]), f.map("eq", [y, y])])
        return f.map("where", [vanishes, 0, f.map("mul", [x, f.map(log, [y])])])

    return body


def _entr(f: Fusion, x: Value) -> Value:
    return _where(f, "lt", x, 0, -math.inf, f.map("neg", [_times("log")(f, x, x)]))


def _logit(f: Fusion, x: Value) -> Value:
    centred = f.map("sub", [f.map("mul", [x, 2]), 1])  # the quotient would lose digits near one half
    near = f.map("mul", [f.map("atanh", [centred]), 2])
    far = f.map("log", [f.map("div", [x, f.map("sub", [1, x])])])
    return _where(f, "lt", f.map("abs", [centred]), 0.4, near, far)


def _gamma(f: Fusion, x: Value) -> Value:
    whole = f.map("floor", [x])
    size = f.map("exp", [f.map("lgamma", [x])])
    signed = _where(f, "eq", f.map("fmod", [whole, 2]), -1, f.map("neg", [size]), size)
    is_pole = f.map("bit_and", [f.map("lt", [x, 0]), f.map("eq", [x, whole])])
    return f.map("where", [is_pole, math.nan, _where(f, "eq", x, 0, f.map("reciprocal", [x]), signed)])


def _unscaled(name: str, sign: int) -> Body:
    def body(f: Fusion, x: Value) -> Value:
        return f.map("mul", [f.map(name, [x]), f.map("exp", [f.map("mul", [f.map("abs", [x]), sign])])])

    return body


_ROOT_2 = math.sqrt(2)
_BODIES: dict[str, Body] = {
    **{name: primitive(name) for name in "erf erfc erfcinv erfcx erfinv exp2 expm1 log1p".split()},
    **{name: primitive(f"bessel_{name}") for name in "j0 j1 y0 y1 i0e i1e k0e k1e".split()},
    **{name: _unscaled(f"bessel_{name}e", 1 if name[0] == "i" else -1) for name in "i0 i1 k0 k1".split()},
    "entr": _entr,
    "expit": primitive("sigmoid"),
    "gamma": _gamma,
    "gammainc": primitive("igamma"),
    "gammaincc": primitive("igammac"),
    "gammaln": primitive("lgamma"),
    "log_expit": lambda f, x: f.map("neg", [f.map("logaddexp", [f.map("neg", [x]), 0])]),
    "logit": _logit,
    "ndtr": lambda f, x: f.map("mul", [f.map("erfc", [f.map("div", [x, -_ROOT_2])]), 0.5]),
    "ndtri": lambda f, x: f.map("mul", [f.map("erfcinv", [f.map("mul", [x, 2])]), -_ROOT_2]),
    "psi": primitive("digamma"),
    "xlog1py": _times("log1p"),
    "xlogy": _times("log"),
}


def _name_in_scipy(function: Any) -> str | None:
    name = getattr(function, "__name__", "")
    module = sys.modules.get("scipy.special._ufuncs" if isinstance(function, np.ufunc) else "scipy.special")
    return name if getattr(module, name, None) is function else None


def body_of(ufunc: Any) -> Body | None:
    """Gives what generates one of SciPy's ufuncs on real numbers."""
    body = _BODIES.get(_name_in_scipy(ufunc) or "")

    def on_reals(fusion: Fusion, *operands: Value) -> Value:
        if body is None or operands[0].dtype.is_complex:
            raise Declined
        return body(fusion, *operands)

    return body and on_reals


def find(function: Any) -> Rule | None:
    """Gives the rule for one of SciPy's functions that are written in Python."""
    name = _name_in_scipy(function)
    if name in _BODIES:  # where SCIPY_ARRAY_API is set, these wrap the ufuncs
        return lambda tracer, *args: getattr(sys.modules["scipy.special._ufuncs"], name)(*args)
    if name not in ("softmax", "log_softmax", "logsumexp"):
        return None

    def generate(tracer: Tracer, x: Any, axis: Any = None, **options: Any) -> Any:
        x = tracer.array(x)
        if x.dtype.kind != "f" or not x.ndim or not x.size:
            raise Declined
        if axis is None and name != "logsumexp":
            return tracer.call_function(name, [x.reshape(-1)], {"axis": 0}).reshape(x.shape)
        return tracer.call_function(name, [x], {"axis": axis, **options})

    return generate
