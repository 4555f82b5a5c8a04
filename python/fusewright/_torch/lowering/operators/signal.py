"""The window functions of signal processing."""

import math
from collections.abc import Callable
from typing import Any

import torch

from ...._core import Value
from ..context import Context, Operand, Size
from ..registry import translates
from .terms import Like, Term, integer, positions, term

aten = torch.ops.aten


def _window(operator: Any) -> Callable[[Callable[..., Term]], None]:
    """Registers a formula of the position, which runs from 0 to 1, and of the window's parameters."""

    def register(formula: Callable[..., Term]) -> None:
        def translation(
            context: Context, count: Size, periodic: bool = True, *parameters: Operand, **_: Any
        ) -> Value:
            dtype, length = context.dtype.compute_type, integer(context, count)
            position = positions(context, count).to(dtype) / (length if periodic else length - 1).to(dtype)
            values = formula(position, *(term(context, parameter, dtype) for parameter in parameters))
            return length.eq(1).where(1, values).value

        translates(operator)(translation)

    return register


def _cosine(position: Term, periods: int = 1) -> Term:
    return (position * (2 * math.pi * periods)).map("cos")


def _hamming(position: Term, alpha: Like = 0.54, beta: Like = 0.46) -> Term:
    return -_cosine(position) * beta + alpha


def _kaiser(position: Term, beta: Term | None = None) -> Term:
    peak = Term(position.fusion, position.fusion.constant(12, position.dtype)) if beta is None else abs(beta)
    argument = (position * (1 - position)).map("sqrt") * 2 * peak
    return argument.map("bessel_i0e") / peak.map("bessel_i0e") * (argument - peak).map("exp")


_window(aten.bartlett_window)(lambda position: position.map("min", 1 - position) * 2)
_window(aten.blackman_window)(lambda position: 0.42 - 0.5 * _cosine(position) + 0.08 * _cosine(position, 2))
_window(aten.hamming_window)(_hamming)
_window(aten.hann_window)(lambda position: _hamming(position, 0.5, 0.5))
_window(aten.kaiser_window)(_kaiser)
