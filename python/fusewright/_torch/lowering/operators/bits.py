"""Operators that see how a number is represented: `view(dtype)`, `nextafter`, `frexp` and `ldexp`."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from ...._core import DType, Value
from ..aliases import base_of, overwrites_input
from ..context import Context
from ..registry import TRANSLATIONS, Declined, translates
from .terms import Term, positions, term, widened
from .tracing import decomposes
from .views import select

aten = torch.ops.aten
prims = torch.ops.prims

_INTEGER_OF_WIDTH = {8: DType.int8, 16: DType.int16, 32: DType.int32, 64: DType.int64}
# The bits of the exponent and of the fraction. Kernels hold these types as float32.
_NARROW = {
    DType.bfloat16: (8, 7),
    DType.float16: (5, 10),
    DType.float8_e5m2: (5, 2),
    DType.float8_e4m3fn: (4, 3),
}
TYPE_VIEWS = (aten.view.dtype, aten.view_as_real.default, aten.view_as_complex.default)
_NEED_MEMORY = (aten.copy_.default, aten.as_strided.default)
_CASTS = (aten._to_copy.default, prims.convert_element_type.default)
# They are tagged as pointwise, but hand an operand on bit for bit.
_MOVERS = ("clone", "where", "masked_fill", "neg", "abs", "copysign", "nan_to_num")


def _reinterpreted(x: Term, dtype: DType) -> Term:
    return Term(x.fusion, x.fusion.reinterpret(x.value, dtype))


def bits_of(x: Term) -> Term:
    """Gives the signed integer of the same width and bits. A narrow float's NaN may lose its payload."""
    integer = _INTEGER_OF_WIDTH[x.dtype.bits]
    if x.dtype not in _NARROW:
        return _reinterpreted(x, integer) if x.dtype.is_floating else x.to(integer)
    (exponent, fraction), wide = _NARROW[x.dtype], x.to(DType.float32)
    sign = 1 << (exponent + fraction)
    rebiased = _reinterpreted(wide * 2.0 ** (2 ** (exponent - 1) - 128), DType.int32)
    magnitude = wide.is_nan().where(sign - 1, rebiased.map("shift_right", 23 - fraction) & (sign - 1))
    return wide.map("signbit").where(magnitude - sign, magnitude).to(integer)


def _from_bits(bits: Term, dtype: DType) -> Term:
    bits = bits.to(_INTEGER_OF_WIDTH[dtype.bits])
    if dtype not in _NARROW:
        return _reinterpreted(bits, dtype) if dtype.is_floating else bits.to(dtype)
    (exponent, fraction), wide = _NARROW[dtype], bits.to(DType.int32)
    largest = (1 << (exponent + fraction)) - 1
    code = wide & largest
    value = _reinterpreted(code.map("shift_left", 23 - fraction), DType.float32)
    value *= 2.0 ** (128 - 2 ** (exponent - 1))
    if dtype == DType.float8_e4m3fn:
        value = code.eq(largest).where(math.nan, value)
    else:
        infinity = largest >> fraction << fraction
        value = (code > infinity).where(math.nan, code.eq(infinity).where(math.inf, value))
    return (wide < 0).where(-value, value).to(dtype)


def _regrouped(context: Context, bits: Term) -> Term:
    """Splits or joins the elements of the last axis, low bits first, to the result's width."""
    fusion, old, new = context.fusion, bits.dtype.bits, context.dtype.bits
    if old > new:
        shifts = (positions(context, old // new) * new).to(bits.dtype)
        parts = Term(fusion, fusion.unsqueeze(bits.value, [-1])).map("shift_right", shifts)
        return Term(fusion, fusion.reshape(parts.value, context.shape))
    groups = fusion.reshape(bits.value, [*context.shape, new // old])
    whole = term(context, 0, _INTEGER_OF_WIDTH[new])
    for k in range(new // old):
        part = term(context, select(context, groups, -1, k), whole.dtype)
        whole |= (part & (2**old - 1)).map("shift_left", k * old)
    return whole


def _computes(node: Node) -> bool:
    """Tells an operator that neither gives nor keeps a particular NaN."""
    target: Any = node.target
    if target in _CASTS:
        return bool(node.meta["val"].dtype != node.all_input_nodes[0].meta["val"].dtype)
    if target not in TRANSLATIONS or target.overloadpacket.__name__ in _MOVERS:
        return False
    return any(tag.name in ("pointwise", "reduction") for tag in target.tags)


def _keeps_type(view: Node) -> bool:
    return base_of(view) is not None and view.target not in TYPE_VIEWS


def readers(node: Node) -> Iterator[Node]:
    """Gives the users of a tensor, looking through the views that keep its type.

    Beyond a view of another type, it gives only the users that must see the tensor's own memory.
    """
    pending = [node]
    while pending:
        viewed = pending.pop()
        for user in viewed.users:
            if _keeps_type(user) and base_of(user) is viewed and user.target not in _NEED_MEMORY:
                pending.append(user)
            else:
                yield user
            if user.target in TYPE_VIEWS:
                yield from (
                    x for x in readers(user) if x.op == "output" or x.target is aten.as_strided.default
                )


def _can_fuse(node: Node, source: DType, target: DType) -> bool:
    """Narrow floats and bool have codes that a kernel would not hand on, and packed data uses them all."""
    maker = node.all_input_nodes[0]
    while _keeps_type(maker):
        maker = maker.all_input_nodes[0]
    if source in _NARROW and not _computes(maker):
        return False
    if target in _NARROW or target == DType.bool:
        return all(map(_computes, readers(node)))
    # A view that is returned, or handed to PyTorch, must share its base's memory.
    return all(reader.target in TRANSLATIONS or overwrites_input(reader) for reader in readers(node))


@translates(aten.view.dtype)
def _view_as_type(context: Context, x: Value, _: torch.dtype) -> Value:
    if x.dtype == context.dtype:
        return x
    if not _can_fuse(context.node, x.dtype, context.dtype):
        raise Declined  # to PyTorch's view of the stored tensor, which runs no kernel
    bits = bits_of(Term(context.fusion, x))
    if x.dtype.bits != context.dtype.bits:
        bits = _regrouped(context, bits)
    return _from_bits(bits, context.dtype).value


decomposes(aten.view_copy.dtype)(lambda x, dtype: x.view(dtype).clone(memory_format=torch.contiguous_format))


@translates(aten.nextafter.default)
def _nextafter(context: Context, x: Value, y: Value) -> Value:
    start, goal = widened(context, x), widened(context, y)
    if context.dtype not in _NARROW:
        return start.map("nextafter", goal).value
    # A zero takes the goal's sign. Codes then count up from zero on both sides.
    signed = start.eq(0).where(start.map("copysign", goal), start)
    code = bits_of(signed.to(context.dtype))
    outwards = (start < goal).ne(signed.map("signbit"))
    stepped = _from_bits(outwards.where(code + 1, code - 1), context.dtype).to(start.dtype)
    unordered = start.is_nan() | goal.is_nan()
    return unordered.where(math.nan, start.eq(goal).where(goal, stepped)).value


@translates(aten.frexp.Tensor)
def _frexp(context: Context, x: Value) -> tuple[Value, Value]:
    v = widened(context, x)
    exponent = (v.ne(0) & (abs(v) < math.inf)).where(v.map("logb") + 1, 0)
    return v.map("ldexp", -exponent).value, exponent.value


@translates(aten.ldexp.Tensor)
def _ldexp(context: Context, x: Value, exponent: Value) -> Value:
    v = widened(context, x)
    if exponent.dtype.is_floating:
        return (v * widened(context, exponent).map("exp2")).value
    return v.map("ldexp", term(context, exponent, DType.int32).to(v.dtype)).value


# Tracing misjudges the type of this product.
@decomposes(aten.ldexp.Tensor)
def _ldexp_of_integers(x: Tensor, exponent: Tensor) -> Any:
    return NotImplemented if x.is_floating_point() or x.is_complex() else x * torch.pow(2.0, exponent)
