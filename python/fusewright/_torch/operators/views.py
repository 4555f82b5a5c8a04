"""Views."""

import torch

from ..._core import Value
from ..context import Context, Size
from ..registry import translates

aten = torch.ops.aten


@translates(aten.view.default)
def _view(context: Context, x: Value, sizes: list[Size]) -> Value:
    return context.fusion.reshape(x, context.shape)


@translates(aten.permute.default)
def _permute(context: Context, x: Value, order: list[int]) -> Value:
    return context.fusion.permute(x, order)
