"""Elementwise operators."""

from typing import Any

import torch

from ..._core import Value
from ..context import Context, Operand, compute_type
from ..registry import translates

aten = torch.ops.aten


@translates(aten.add.Tensor, aten.add.Scalar)
def _add(context: Context, x: Operand, y: Operand, alpha: Operand = 1) -> Value:
    wide = compute_type(context.dtype)
    x, y = context.cast(x, wide), context.cast(y, wide)
    return context.map("add", x, y if alpha == 1 else context.map("mul", y, context.cast(alpha, wide)))


@translates(aten.mul.Tensor, aten.mul.Scalar)
def _mul(context: Context, x: Operand, y: Operand) -> Value:
    wide = compute_type(context.dtype)
    return context.map("mul", context.cast(x, wide), context.cast(y, wide))


@translates(aten._to_copy.default)
def _to_copy(context: Context, x: Value, **_: Any) -> Value:
    return x
