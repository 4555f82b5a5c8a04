"""Values with Python's operators, so that a translation reads as its formula."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from ...._core import DType, Fusion, Value
from ..context import Context, Operand, Size

Like: TypeAlias = "Term | Value | float"


def _binary(op: str, reflected: bool = False) -> Callable[[Term, Like], Term]:
    def method(self: Term, other: Like) -> Term:
        return self.apply(op, other, self) if reflected else self.apply(op, self, other)

    return method


class Term:
    """A tensor or scalar. Nothing promotes, but a Python number takes its neighbour's type."""

    def __init__(self, fusion: Fusion, value: Value) -> None:
        self.fusion = fusion
        self.value = value

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self.value.dtype

    def apply(self, op: str, *operands: Like) -> Term:
        """Applies a row of ir/ops.h to the operands alone."""
        values = [operand.value if isinstance(operand, Term) else operand for operand in operands]
        return Term(self.fusion, self.fusion.map(op, values))

    def map(self, op: str, *others: Like) -> Term:
        """Applies a row of ir/ops.h to this term and the others."""
        return self.apply(op, self, *others)

    def to(self, dtype: DType) -> Term:
        """Casts."""
        return Term(self.fusion, self.fusion.cast(self.value, dtype))

    def where(self, chosen: Like, otherwise: Like) -> Term:
        """Chooses by this condition."""
        return self.map("where", chosen, otherwise)

    def fma(self, factor: Like, addend: Like) -> Term:
        """Gives self * factor + addend, with one rounding."""
        return self.map("fma", factor, addend) if self.dtype.is_floating else self * factor + addend

    def clamp(self, low: Like, high: Like) -> Term:
        """Limits the term on both sides, and keeps NaN."""
        return self.map("max", low).map("min", high)

    def is_nan(self) -> Term:
        """Marks NaN."""
        return self.ne(self)

    def sum(self, axes: Sequence[int], keep: bool = False) -> Term:
        """Sums over these axes, which may be none."""
        return Term(self.fusion, self.fusion.reduce("sum", self.value, axes, keep))

    def placed(self, axis: int, rank: int) -> Term:
        """Adds axes of size 1 at the end, so that the first axis broadcasts against `axis` of `rank`."""
        return Term(self.fusion, self.fusion.unsqueeze(self.value, range(self.value.rank, rank - axis)))

    def __neg__(self) -> Term:
        return self.map("neg")

    def __abs__(self) -> Term:
        return self.map("abs")

    def __invert__(self) -> Term:
        return self.map("bit_not")

    __add__, __radd__ = _binary("add"), _binary("add", True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", True)
    __floordiv__, __mod__ = _binary("floor_div"), _binary("remainder")
    __and__, __or__ = _binary("bit_and"), _binary("bit_or")
    __lt__, __le__, __gt__, __ge__ = _binary("lt"), _binary("le"), _binary("gt"), _binary("ge")
    eq, ne = _binary("eq"), _binary("ne")


def term(context: Context, operand: Operand, dtype: DType) -> Term:
    """Gives a tensor, a scalar or a Python number as a term of this type."""
    return Term(context.fusion, context.cast(operand, dtype))


def widened(context: Context, operand: Operand, dtype: DType | None = None) -> Term:
    """Rounds to `dtype`, by default the result's, then gives the type that arithmetic on it uses."""
    dtype = context.dtype if dtype is None else dtype
    return term(context, operand, dtype).to(dtype.compute_type)


def integer(context: Context, size: Size) -> Term:
    """Gives a size or an index as an int64 term."""
    return term(context, size, DType.int64)


def positions(context: Context, count: Size, axis: int = 0, rank: int = 1) -> Term:
    """Gives 0 to count - 1, along `axis` of a tensor of this rank."""
    return Term(context.fusion, context.fusion.iota(count)).placed(axis, rank)
