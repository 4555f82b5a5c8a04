"""The operations in which UInt64 differs from Int, as formulas on its bits."""

from __future__ import annotations

from collections.abc import Callable

from ..._core import DType
from ..._terms import Term
from .values import SIGN_BIT

_PERIOD = 2**62  # of the powers of any odd number, modulo 2^64


def key(bits: Term) -> Term:
    """Gives an int64 that orders as the unsigned number does. It is its own inverse."""
    return bits.map("bit_xor", SIGN_BIT)


def _quotient(a: Term, b: Term) -> Term:
    # Half of a is in the range of signed division, and leaves the quotient at most 1 short.
    estimate = (b < 0).where(0, a.map("shift_right_logical", 1) / b * 2)
    return b.eq(0).where(0, estimate + (key(a - estimate * b) >= key(b)).to(DType.int64))


def _remainder(a: Term, b: Term) -> Term:
    return b.eq(0).where(0, a - _quotient(a, b) * b)


def _gcd(a: Term, b: Term) -> Term:
    # Two of Euclid's steps leave numbers below 2^63.
    small, large = _by_key("min")(a, b), _by_key("max")(a, b)
    rest = _remainder(large, small)
    return small.eq(0).where(large, rest.eq(0).where(small, rest.map("gcd", _remainder(small, rest))))


def _by_key(op: str) -> Callable[[Term, Term], Term]:
    def apply(a: Term, b: Term) -> Term:
        result = key(a).map(op, key(b))
        return result if result.dtype == DType.bool else key(result)

    return apply


# By their names in `fd.ops`.
FUNCTIONS: dict[str, Callable[..., Term]] = {
    **{name: _by_key(name) for name in ("lt", "le", "gt", "ge")},
    **dict.fromkeys(("mod", "fmod", "remainder"), _remainder),
    **dict.fromkeys(("abs", "relu"), lambda x: x),
    "bitwise_right_shift": lambda a, b: a.map("shift_right_logical", b),
    "div": _quotient,
    "gcd": _gcd,
    "maximum": _by_key("max"),
    "minimum": _by_key("min"),
    "pow": lambda a, b: a.map("pow", (b < 0).where(b & (_PERIOD - 1) | _PERIOD, b)),
    "sign": lambda x: x.ne(0).to(DType.int64),
    "signbit": lambda x: x.ne(x),
}
