"""Makes terms of a translation's operands."""

from __future__ import annotations

from ...._core import DType
from ...._datatype import is_floating as is_floating
from ...._terms import Like as Like, Term as Term, plain as plain
from ..context import Context, Operand, Size, compute_type


def term(context: Context, operand: Operand, dtype: DType) -> Term:
    """Gives a tensor, a scalar or a Python number as a term of this type."""
    return Term(context.fusion, context.cast(operand, dtype))


def widened(context: Context, operand: Operand, dtype: DType | None = None) -> Term:
    """Rounds to `dtype`, by default the result's, then gives the type that arithmetic on it uses."""
    dtype = context.dtype if dtype is None else dtype
    return term(context, operand, dtype).to(compute_type(dtype))


def integer(context: Context, size: Size) -> Term:
    """Gives a size or an index as an int64 term."""
    return term(context, size, DType.int64)


def positions(context: Context, count: Size, axis: int = 0, rank: int = 1) -> Term:
    """Gives 0 to count - 1, along `axis` of a tensor of this rank."""
    return Term(context.fusion, context.fusion.iota(count)).placed(axis, rank)
