"""Bilinear interpolation, in fewer instructions than tracing's formula takes.

A thread finds its four neighbours again for every few channels, so that costs as much as mixing them. Indices
here are int32, and clamped, which lets NVRTC drop their checks.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from ...private import suggest_memory_format
from .tracing import wide

aten = torch.ops.aten

# On a GPU, eager mode's result is row-major below this many channels.
_MIN_CHANNELS_LAST = 16


def _neighbours(
    x: Tensor, axis: int, count: int, align_corners: bool, factor: float | None
) -> tuple[Tensor, Tensor, Tensor]:
    """Gives for each position of the result the two of `x` around it, and the share of the second."""
    size = x.shape[axis]
    at = torch.arange(count, dtype=torch.int32, device=x.device).to(x.dtype)
    if align_corners:
        at = at * ((size - 1) / (count - 1) if count > 1 else 0)
    else:
        at = ((at + 0.5) * (1 / factor if factor and factor > 0 else size / count) - 0.5).clamp(min=0)
    at = at.view(-1, *[1] * (x.ndim - 1 - axis))
    low = at.to(torch.int32).clamp(0, size - 1)
    return low, (low + 1).clamp(max=size - 1), (at - low).clamp(max=1)


def bilinear(
    x: Tensor, counts: Sequence[int], align_corners: bool, factors: Sequence[float | None]
) -> Tensor:
    """Takes fixed sizes that fit an int32. It mixes as eager mode does, so an infinity stays one."""
    source = wide(x)
    *rows, down = _neighbours(source, 2, counts[0], align_corners, factors[0])
    *columns, across = _neighbours(source, 3, counts[1], align_corners, factors[1])

    def mixed(first: Tensor, second: Tensor, share: Tensor) -> Tensor:
        return torch.addcmul(first * (1 - share), second, share)

    corners = [[aten._unsafe_index(source, [None, None, row, column]) for column in columns] for row in rows]
    top, bottom = (mixed(left, right, across) for left, right in corners)
    is_row_major = x.is_cuda and x.shape[1] < _MIN_CHANNELS_LAST
    layout = torch.contiguous_format if is_row_major else suggest_memory_format(x)
    return mixed(top, bottom, down).contiguous(memory_format=layout).to(x.dtype)
