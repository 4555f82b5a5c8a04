"""Reductions."""

from typing import Any

import torch

from ..._core import Value
from ..context import Context
from ..registry import translates

aten = torch.ops.aten


@translates(aten.sum.default, aten.sum.dim_IntList)
def _sum(context: Context, x: Value, axes: list[int] | None = None, keep: bool = False, **_: Any) -> Value:
    return context.fusion.reduce("sum", context.cast(x, context.dtype), axes or list(range(x.rank)), keep)
