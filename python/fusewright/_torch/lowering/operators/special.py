"""The functions of `torch.special` that are more than one of the C library's."""

import math
from collections.abc import Callable
from functools import partial

import torch

from ...._core import DType, Value
from ..context import Context, Size
from ..registry import Declined, translates
from .promotion import pointwise, row
from .terms import Term, widened

aten = torch.ops.aten

_ROWS = {
    "digamma": "digamma",
    "igamma": "igamma",
    "igammac": "igammac",
    "special_airy_ai": "airy_ai",
    "special_erfcx": "erfcx",
    "special_i0e": "bessel_i0e",
    "special_i1e": "bessel_i1e",
    "special_scaled_modified_bessel_k0": "bessel_k0e",
    "special_scaled_modified_bessel_k1": "bessel_k1e",
    "special_zeta": "zeta",
    "special_laguerre_polynomial_l": "laguerre",
    "special_legendre_polynomial_p": "legendre",
}
# Each kind's polynomial of degree 1 is slope * x + intercept.
_CHEBYSHEV_KINDS = {"t": (1, 0), "u": (2, 0), "v": (2, -1), "w": (2, 1)}


def _bessel(op: str) -> Callable[[Term], Term]:
    return lambda x: abs(x).eq(math.inf).where(math.nan, x.map(op))


def _chebyshev(kind: str, shifted: bool, x: Term, degree: Term) -> Term:
    wide = x.to(DType.float64) * 2 - 1 if shifted else x.to(DType.float64)
    return wide.map("chebyshev", degree.to(DType.float64), wide.fma(*_CHEBYSHEV_KINDS[kind]))


for _name, _op in _ROWS.items():
    pointwise(getattr(aten, _name), promote=widened)(row(_op))
for _name in ("bessel_j0", "bessel_j1", "bessel_y0", "bessel_y1"):
    pointwise(getattr(aten, f"special_{_name}"))(_bessel(_name))
for _kind in _CHEBYSHEV_KINDS:
    _name = f"chebyshev_polynomial_{_kind}"
    pointwise(getattr(aten, f"special_{_name}"))(partial(_chebyshev, _kind, False))
    pointwise(getattr(aten, f"special_shifted_{_name}"))(partial(_chebyshev, _kind, True))
pointwise(aten.special_hermite_polynomial_he)(lambda x, degree: x.map("hermite", degree, 1))
pointwise(aten.special_hermite_polynomial_h)(lambda x, degree: x.map("hermite", degree, 2))
pointwise(aten.i0, aten.special_modified_bessel_i0)(lambda x: x.map("bessel_i0e") * abs(x).map("exp"))
pointwise(aten.special_i1, aten.special_modified_bessel_i1)(lambda x: x.map("bessel_i1e") * abs(x).map("exp"))
pointwise(aten.special_modified_bessel_k0)(lambda x: x.map("bessel_k0e") * (-x).map("exp"))
pointwise(aten.special_modified_bessel_k1)(lambda x: x.map("bessel_k1e") * (-x).map("exp"))


@pointwise(aten.special_spherical_bessel_j0)
def _spherical_bessel_j0(x: Term) -> Term:
    return x.eq(0).where(1, abs(x).eq(math.inf).where(0, x.map("sin") / x))


@pointwise(aten.special_log_ndtr)
def _log_ndtr(x: Term) -> Term:
    scaled = x * math.sqrt(0.5)
    tail = (x * -0.5).fma(x, ((-scaled).map("erfcx") * 0.5).map("log"))
    return (x < -1).where(tail, (scaled.map("erfc") * -0.5).map("log1p"))


@translates(aten.polygamma.default)
def _polygamma(context: Context, order: Size, x: Value) -> Value:
    if isinstance(order, Value) or order < 0:
        raise Declined
    v = widened(context, x)
    if order < 2:
        return v.map("trigamma" if order else "digamma").value
    factorial = float(math.factorial(order)) if order <= 170 else math.inf
    return (v.apply("zeta", order + 1, v.to(DType.float64)) * (factorial if order % 2 else -factorial)).value
