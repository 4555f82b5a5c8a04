"""Asks PyTorch which kernel eager mode would run for a convolution."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

_C: Any = torch._C


def is_depthwise_in_cudnn(x: Tensor, weight: Tensor, sliding: Sequence[Sequence[int]]) -> bool:
    """Takes fake tensors, and the stride, the padding and the dilation."""
    chosen = _C._select_conv_backend(x, weight, None, *sliding, False, [0] * (x.ndim - 2), x.shape[1], None)
    return bool(chosen == _C._ConvBackend.Cudnn)
