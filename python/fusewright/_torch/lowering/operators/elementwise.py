"""Arithmetic, comparisons and the mathematical functions."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from ...._core import DType, Value
from ...._op_table import FLOAT_FUNCTIONS
from ...private import FUSED_MULTIPLY_ADD, hint
from ..context import TORCH_DTYPES, Context, Operand, limits_of
from ..registry import Declined, translates
from .checks import convertible, nonzero_divisor
from .promotion import common_type, is_number, pointwise, precise, row
from .rehearsal import probe
from .terms import Like, Term, term, widened

aten = torch.ops.aten
prims = torch.ops.prims

_ROWS = {
    **{name: name for name in ("neg", "abs", "gcd", *FLOAT_FUNCTIONS) if hasattr(aten, name)},
    "minimum": "min",
    "maximum": "max",
    "bitwise_not": "bit_not",
    "bitwise_and": "bit_and",
    "bitwise_or": "bit_or",
    "bitwise_xor": "bit_xor",
    "bitwise_left_shift": "shift_left",
    "bitwise_right_shift": "shift_right",
    "__lshift__": "shift_left",
    "__rshift__": "shift_right",
}
_LOGICAL = {
    "logical_not": "bit_not",
    "logical_and": "bit_and",
    "logical_or": "bit_or",
    "logical_xor": "bit_xor",
}


def _rounding(op: str) -> Callable[[Term], Term]:
    return lambda x: x.map(op) if x.dtype.is_floating else x


def _comparison(op: str, context: Context, x: Operand, y: Operand) -> Value:
    dtype = common_type(context, x, y)
    return widened(context, x, dtype).map(op, widened(context, y, dtype)).value


def _truth(context: Context, x: Operand) -> Term:
    return term(context, x, DType.bool)


def _own_type(context: Context, x: Operand) -> Term:
    assert isinstance(x, Value)
    return widened(context, x, x.dtype)


for _name, _op in _ROWS.items():
    pointwise(getattr(aten, _name), promote=widened)(row(_op))
for _name, _op in _LOGICAL.items():
    pointwise(getattr(aten, _name), promote=_truth)(row(_op))
for _name in ("ceil", "floor", "trunc", "round"):
    pointwise(getattr(aten, _name).default)(_rounding(_name))
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    translates(getattr(aten, _name))(partial(_comparison, _name))
pointwise(aten.mul)(row("mul"))
pointwise(aten.signbit, promote=_own_type)(row("signbit"))
pointwise(aten.isnan, promote=_own_type)(Term.is_nan)
pointwise(FUSED_MULTIPLY_ADD)(Term.fma)  # Dynamo writes it in place of other operators


def _is_one(number: Operand) -> bool:
    return not isinstance(number, Value) and number == 1


def _add(op: str, context: Context, x: Operand, y: Operand, alpha: Operand = 1) -> Value:
    a, b = precise(context, x), precise(context, y)
    if _is_one(alpha):
        return a.map(op, b).value
    return b.fma(precise(context, alpha) if op == "add" else -precise(context, alpha), a).value


translates(aten.add.Tensor, aten.add.Scalar)(partial(_add, "add"))
translates(aten.sub.Tensor, aten.sub.Scalar)(partial(_add, "sub"))
translates(aten.rsub.Tensor, aten.rsub.Scalar)(
    lambda context, x, y, alpha=1: _add("sub", context, y, x, alpha)
)


def _quotient(context: Context, x: Operand, y: Operand) -> Term:
    a = precise(context, x)
    # PyTorch's CUDA kernels multiply by a number's reciprocal, and its CPU kernels divide.
    if a.dtype.is_floating and context.result.device.type != "cpu" and is_number(context, y):
        divisor = term(context, y, a.dtype if isinstance(y, Value) else DType.float64)
        return a * divisor.map("reciprocal").to(a.dtype)
    return a / nonzero_divisor(context, precise(context, y), y)


def _remainder(op: str, context: Context, x: Operand, y: Operand) -> Value:
    return widened(context, x).map(op, nonzero_divisor(context, widened(context, y), y)).value


translates(aten.fmod)(partial(_remainder, "fmod"))
translates(aten.remainder)(partial(_remainder, "remainder"))


@translates(aten.floor_divide)
def _floor_divide(context: Context, x: Operand, y: Operand) -> Value:
    return (precise(context, x) // nonzero_divisor(context, precise(context, y), y)).value


@translates(
    aten.div.Tensor,
    aten.div.Scalar,
    aten.div.Tensor_mode,
    aten.div.Scalar_mode,
    aten.true_divide,
    prims.div.default,
)
def _div(context: Context, x: Operand, y: Operand, rounding_mode: str | None = None) -> Value:
    if rounding_mode == "floor":
        return _floor_divide(context, x, y)
    quotient = _quotient(context, x, y)
    if rounding_mode is None or not quotient.dtype.is_floating:
        return quotient.value
    # Between two tensors, PyTorch rounds the quotient to their type before it truncates.
    return (quotient if is_number(context, y) else quotient.to(context.dtype)).map("trunc").value


@translates(aten.pow.Tensor_Tensor, aten.pow.Tensor_Scalar, aten.pow.Scalar)
def _pow(context: Context, base: Operand, exponent: Operand) -> Value:
    x = widened(context, base)
    if x.dtype == DType.bool:
        return (x | ~widened(context, exponent)).value
    if not isinstance(base, Value) and base == 2 and x.dtype.is_floating:
        return widened(context, exponent).map("exp2").value
    if isinstance(exponent, Value) or exponent not in (1, 2, 3, 0.5, -0.5, -1, -2):
        return x.map("pow", widened(context, exponent)).value
    return context.fusion.power(x.value, exponent)


@translates(aten.addcmul.default)
def _addcmul(context: Context, x: Value, a: Value, b: Value, value: Operand = 1) -> Value:
    addend, left, right = (precise(context, operand) for operand in (x, a, b))
    return (
        left.fma(right, addend) if _is_one(value) else (left * right).fma(precise(context, value), addend)
    ).value


@pointwise(aten.addcdiv.default)
def _addcdiv(x: Term, a: Term, b: Term, value: Like = 1) -> Term:
    return (a / b).fma(value, x)


@pointwise(aten.lerp.Scalar, aten.lerp.Tensor)
def _lerp(start: Term, end: Term, weight: Term) -> Term:
    # Measured from the nearer end, so that weights 0 and 1 give the ends exactly.
    near_start = abs(weight) < 0.5
    return (end - start).fma(near_start.where(weight, weight - 1), near_start.where(start, end))


def _is_odd_bound(context: Context, bound: Operand | None) -> bool:
    """What PyTorch makes of NaN, and of a number beyond an integer type, differs between releases."""
    if bound is None or (isinstance(bound, Value) and not bound.is_scalar) or context.dtype == DType.bool:
        return False
    number = hint(context.meta(bound))
    low, high = limits_of(TORCH_DTYPES[context.dtype])
    return math.isnan(number) if context.dtype.is_floating else not low <= number <= high


@translates(aten.clamp.default, aten.clamp.Tensor, aten.clamp_min)
def clamp(context: Context, x: Value, low: Operand | None = None, high: Operand | None = None) -> Value:
    """Keeps NaN. Against a bound of zero, PyTorch's CPU kernels also keep the sign of a zero."""
    if _is_odd_bound(context, low) or _is_odd_bound(context, high):
        raise Declined
    result, on_host = precise(context, x), context.result.device.type == "cpu"
    for bound, op, beyond in ((low, "max", "lt"), (high, "min", "gt")):
        if bound is None:
            continue
        limit = precise(context, bound)
        if on_host and result.dtype.is_floating and not isinstance(bound, Value) and bound == 0:
            result = result.map(beyond, limit).where(limit, result)
        else:
            result = result.map(op, limit)
    return result.value


translates(aten.clamp_max)(lambda context, x, high: clamp(context, x, None, high))


@translates(aten.where.self)
def _where(context: Context, condition: Value, x: Operand, y: Operand) -> Value:
    return _truth(context, condition).where(widened(context, x), widened(context, y)).value


@translates(aten.masked_fill.Scalar, aten.masked_fill.Tensor)
def _masked_fill(context: Context, x: Value, mask: Value, fill: Operand) -> Value:
    return _where(context, mask, convertible(context, fill), x)


@translates(aten.round.decimals)
def _round_decimals(context: Context, x: Value, decimals: int) -> Value:
    if not context.dtype.is_floating:
        raise Declined
    # PyTorch's CUDA kernel holds the scale and the scaled value in a narrow float's own type.
    held = context.dtype.compute_type if context.result.device.type == "cpu" else context.dtype
    a = widened(context, x)
    scale = widened(context, 10.0 ** abs(decimals) if abs(decimals) <= 308 else math.inf, held)
    whole = widened(context, (a / scale if decimals < 0 else a * scale).value, held).map("round")
    return (whole * scale if decimals < 0 else whole / scale).value


@translates(aten.nan_to_num.default)
def _nan_to_num(
    context: Context,
    x: Value,
    nan: Operand | None = None,
    high: Operand | None = None,
    low: Operand | None = None,
) -> Value:
    if not x.dtype.is_floating:
        return x
    limits, a = torch.finfo(TORCH_DTYPES[x.dtype]), widened(context, x)
    result = a.is_nan().where(widened(context, 0.0 if nan is None else nan), a)
    result = a.eq(math.inf).where(widened(context, limits.max if high is None else high), result)
    return a.eq(-math.inf).where(widened(context, limits.min if low is None else low), result).value


def _as_floating(context: Context, x: Operand) -> Term:
    own = _own_type(context, x)
    return own if own.dtype.is_floating else own.to(DType.float32)


pointwise(aten.isinf, promote=_as_floating)(lambda x: abs(x).eq(math.inf))
pointwise(aten.isposinf, promote=_as_floating)(lambda x: x.eq(math.inf))
pointwise(aten.isneginf, promote=_as_floating)(lambda x: x.eq(-math.inf))


@pointwise(aten.sign, aten.sgn)
def sign(x: Term) -> Term:
    """Gives -1, 0 or 1, and 0 for NaN."""
    return x if x.dtype == DType.bool else (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


pointwise(aten.fmax)(lambda x, y: ((x > y) | y.is_nan()).where(x, y))
pointwise(aten.fmin)(lambda x, y: ((x < y) | y.is_nan()).where(x, y))
pointwise(aten.heaviside)(lambda x, at_zero: x.eq(0).where(at_zero, (x > 0).to(x.dtype)))


@pointwise(aten.lcm)
def _lcm(x: Term, y: Term) -> Term:
    # As in C, a narrow product wraps only after its sign is dropped.
    dtype = DType.int32 if x.dtype in (DType.int8, DType.int16) else x.dtype
    x, y = x.to(dtype), y.to(dtype)
    return abs(x / x.map("gcd", y) * y)


@pointwise(aten.logaddexp2)
def _logaddexp2(x: Term, y: Term) -> Term:
    larger = x.map("max", y)
    return (
        abs(larger)
        .eq(math.inf)
        .where(larger, (-abs(x - y)).map("exp2").map("log1p").fma(1 / math.log(2), larger))
    )


def _times_logarithm(op: str) -> Callable[[Term, Term], Term]:
    return lambda x, y: (x.eq(0) & y.eq(y)).where(0, x * y.map(op))


pointwise(aten.xlogy, promote=widened)(_times_logarithm("log"))
pointwise(aten.special_xlog1py, promote=widened)(_times_logarithm("log1p"))
pointwise(aten.special_ndtri)(lambda p: (p * 2).map("erfcinv") * -math.sqrt(2))
pointwise(aten.frac)(lambda x: x - x.map("trunc"))
pointwise(aten.deg2rad)(lambda x: x * (math.pi / 180))
pointwise(aten.rad2deg)(lambda x: x * (180 / math.pi))

_angle_of_negative_zero = probe(torch.angle, -0.0)


@translates(aten.angle)
def _angle(context: Context, x: Value) -> Value:
    v = precise(context, x)
    is_negative = v.map("signbit") if _angle_of_negative_zero(context.result.device) else v < 0
    return v.is_nan().where(v, is_negative.to(v.dtype) * math.pi).value


@pointwise(aten.sinc)
def _sinc(x: Term) -> Term:
    angle = x * math.pi
    return x.eq(0).where(1, angle.map("sin") / angle)


@pointwise(aten.special_entr)
def _entr(x: Term) -> Term:
    return (x < 0).where(-math.inf, x.eq(0).where(0, -x * x.map("log")))


@pointwise(aten.logit)
def _logit(x: Term, eps: Term | None = None) -> Term:
    if eps is not None:
        x = (eps < 0).where(x, (x < eps).where(eps, x.map("min", 1 - eps)))
    return (x / (1 - x)).map("log")


@pointwise(aten.logit_backward.default)
def _logit_backward(grad: Term, x: Term, eps: Term | None = None) -> Term:
    slope = grad / (x * (1 - x))
    unclamped = ((x < 0) | (x > 1)).where(math.nan, slope)
    return (
        unclamped if eps is None else (eps < 0).where(unclamped, ((x < eps) | (x > 1 - eps)).where(0, slope))
    )


@translates(aten._to_copy.default, prims.convert_element_type.default)
def _to_copy(context: Context, x: Value, *_: Any, **__: Any) -> Value:
    if context.meta(x).device != context.result.device and not is_number(context, x):
        raise Declined
    return x
