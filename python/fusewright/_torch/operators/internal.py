"""Operators that no program names, but that Dynamo writes in place of others."""

from ..private import FUSED_MULTIPLY_ADD
from .promotion import pointwise
from .terms import Term


@pointwise(FUSED_MULTIPLY_ADD)
def _fma(x: Term, factor: Term, addend: Term) -> Term:
    return x.fma(factor, addend)
