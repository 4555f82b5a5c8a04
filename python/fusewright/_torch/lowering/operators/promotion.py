"""How the operands of an elementwise operator reach the type that it computes in."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

from ...._core import DType, Value
from ..context import CORE_DTYPES, Context, Operand
from ..registry import Declined, translates
from .terms import Term, term, widened

_Formula = TypeVar("_Formula", bound=Callable[..., Term])


def is_number(context: Context, operand: Operand) -> bool:
    """Tells whether PyTorch's kernels take the operand as a number: a 0-d host tensor counts as one."""
    if not isinstance(operand, Value) or operand.is_scalar:
        return True
    return operand.rank == 0 and context.meta(operand).device.type == "cpu"


def precise(context: Context, operand: Operand) -> Term:
    """As `widened`, but a number is not rounded to a narrow float first."""
    if is_number(context, operand):
        return term(context, operand, context.dtype.compute_type)
    return widened(context, operand)


def common_type(context: Context, x: Operand, y: Operand) -> DType:
    """Gives the type in which two operands are compared."""

    def stand_in(operand: Operand) -> Any:
        if not isinstance(operand, Value):
            return operand
        if not operand.is_scalar:
            return context.meta(operand)
        return 0.0 if operand.dtype.is_floating else False if operand.dtype == DType.bool else 0

    dtype = CORE_DTYPES.get(torch.result_type(stand_in(x), stand_in(y)))
    if dtype is None or dtype.is_encoded:
        raise Declined
    return dtype


def row(op: str) -> Callable[..., Term]:
    """Gives the formula that is just this row of ir/ops.h."""
    return lambda x, *others: x.map(op, *others)


def pointwise(
    *operators: Any, promote: Callable[[Context, Operand], Term] = precise
) -> Callable[[_Formula], _Formula]:
    """Registers a formula, which gets each tensor and number as a term of the computing type."""

    def register(formula: _Formula) -> _Formula:
        def translation(context: Context, *args: Any, **kwargs: Any) -> Value:
            def convert(arg: Any) -> Any:
                return promote(context, arg) if isinstance(arg, Value | int | float) else arg

            return formula(*map(convert, args), **{name: convert(arg) for name, arg in kwargs.items()}).value

        translates(*operators)(translation)
        return formula

    return register
