"""The checks that eager mode makes of data. Kernels make them as they compute each element."""

import math

import torch
from torch import Tensor

from ...._core import DType, Value
from ..context import TORCH_DTYPES, Context, Operand, limits_of
from ..registry import translates
from .terms import Term, term

_library = torch.library.Library("fusewright", "FRAGMENT")
_library.define("check(Tensor x, Tensor holds, str operator, str problem) -> Tensor")
CHECK = torch.ops.fusewright.check.default


def checked(x: Tensor, holds: Tensor, operator: str, problem: str) -> Tensor:
    """For a decomposition: gives x, of which it is an error to compute an element where `holds` is false."""
    result: Tensor = CHECK(x, holds, operator, problem)
    return result


def _check_in_pytorch(x: Tensor, holds: Tensor, operator: str, problem: str) -> Tensor:
    torch.ops.aten._assert_async.msg(holds.all(), f"{operator}: {problem}")
    return x.clone()


_library.impl("check", _check_in_pytorch, "CompositeExplicitAutograd")
_library.impl("check", lambda x, *_: torch.empty_like(x), "Meta")


@translates(CHECK)
def _check(context: Context, x: Value, holds: Value, operator: str, problem: str) -> Value:
    context.fusion.set_label(operator)
    return context.fusion.check(x, holds, problem)


def required(x: Term, holds: Term, problem: str) -> Term:
    """As `checked`, for a translation."""
    return Term(x.fusion, x.fusion.check(x.value, holds.value, problem))


def nonzero_divisor(context: Context, divisor: Term, given: Operand) -> Term:
    """PyTorch refuses an integer divisor of 0 on the CPU alone. A fixed one has been left to it already."""
    if divisor.dtype.is_floating or context.result.device.type != "cpu" or not isinstance(given, Value):
        return divisor
    return required(divisor, divisor.ne(0), "ZeroDivisionError")


def convertible(context: Context, fill: Operand) -> Operand:
    """PyTorch reads a fill value out of its tensor, and refuses one that the result's type cannot hold."""
    if not isinstance(fill, Value) or fill.is_scalar or DType.bool in (fill.dtype, context.dtype):
        return fill
    (least, most), (low, high) = (limits_of(TORCH_DTYPES[x]) for x in (fill.dtype, context.dtype))
    if low <= least and most <= high:
        return fill
    if context.dtype == DType.uint8 and not fill.dtype.is_floating:
        low = -high  # these wrap
    value = term(context, fill, DType.float64)
    holds = (value >= float(low)) & (value <= float(high))
    if context.dtype.is_floating:
        holds |= ~(abs(value) < math.inf)
    problem = f"value cannot be converted to type {context.dtype.name} without overflow"
    return required(Term(context.fusion, fill), holds, problem).value
