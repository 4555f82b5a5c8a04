"""Fake quantization, which rounds to an integer grid and marks what was not clamped."""

import torch

from ...._core import DType, Value
from ..context import Context, Operand, Size
from ..registry import Declined, translates
from .checks import required
from .terms import Term, term, widened

aten = torch.ops.aten


def _on_grid(x: Term, scale: Term, zero: Term, low: int, high: int) -> tuple[Value, Value]:
    """The step and its reciprocal are float32, whatever x is."""
    level = (x * scale.map("reciprocal").to(x.dtype)).map("round") + zero.to(x.dtype)
    clamped = (level >= low).where(level.map("min", high), low)
    return ((clamped - zero.to(x.dtype)) * scale.to(x.dtype)).value, level.eq(clamped).value


@translates(aten.fake_quantize_per_tensor_affine_cachemask.default)
def _per_tensor(context: Context, x: Value, scale: Operand, zero: Size, *limits: int) -> tuple[Value, Value]:
    step, origin = (term(context, number, DType.float32) for number in (scale, zero))
    return _on_grid(widened(context, x), step, origin, *limits)


@translates(aten.fake_quantize_per_channel_affine_cachemask.default)
def _per_channel(
    context: Context, x: Value, scale: Value, zero: Value, axis: int, *limits: int
) -> tuple[Value, Value]:
    if zero.dtype.is_floating:
        raise Declined  # each device's kernel adds a fractional zero point at another step
    step, origin = (term(context, row, DType.float32).placed(axis, x.rank) for row in (scale, zero))
    holds = (origin >= limits[0]) & (origin <= limits[1])
    origin = required(origin, holds, "`zero_point` must be between `quant_min` and `quant_max`.")
    return _on_grid(widened(context, x), step, origin, *limits)
