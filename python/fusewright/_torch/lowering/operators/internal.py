"""Operators that no program names: Dynamo writes them in place of others, or `fusewright.torch` does."""

from ...._core import Value
from ...private import FUSED_MULTIPLY_ADD
from ...recurrence import LINEAR_RECURRENCE
from ..context import Context
from ..registry import translates
from .promotion import pointwise
from .terms import Term


@pointwise(FUSED_MULTIPLY_ADD)
def _fma(x: Term, factor: Term, addend: Term) -> Term:
    return x.fma(factor, addend)


@translates(LINEAR_RECURRENCE, expensive=True)
def _linear_recurrence(c: Context, a: Value, b: Value, dim: int, init: Value | None, reverse: bool) -> Value:
    return c.fusion.recurrence(a, b, dim, init, reverse)
