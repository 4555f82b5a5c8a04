"""Gives attention a mask that its fused kernel takes.

With a mask whose rows are not contiguous, as an expanded or a transposed one, PyTorch takes attention apart
into float32 products, and holds every score in memory. This acts during tracing, ahead of that choice.
"""

from typing import Any

import torch
from torch import Tensor

from ..private import is_known
from ..private.joint_graph import EFFICIENT_ATTENTION, is_traced_plainly
from .editing import has_tensor_cores

# The kernel loads each row of its bias in vectors of this many elements.
_VECTOR = 8
# Batches and heads are axes of its grid.
_MAX_GRID = 65535


def attend_with_dense_mask(
    keeps_random_stream: bool,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    **_: Any,
) -> Any:
    """Stands for `scaled_dot_product_attention`, or gives NotImplemented to leave the choice to PyTorch."""
    # The kernel would overflow on a float mask's lowest number, where eager mode does not.
    if attn_mask is None or attn_mask.dtype != torch.bool or is_causal:
        return NotImplemented
    # The kernel scales by 1 / (1 - p), so it gives NaN where eager mode drops everything.
    if dropout_p >= 1 or (dropout_p and keeps_random_stream):
        return NotImplemented
    operands = (query, key, value)
    if not all(is_traced_plainly(x) and has_tensor_cores(x) for x in (*operands, attn_mask)):
        return NotImplemented
    if attn_mask.ndim == 0 or is_known(attn_mask.stride(-1) == 1):
        return NotImplemented
    if not _kernel_takes(query, key, value, dropout_p):
        return NotImplemented
    # The kernel checks even the stride of a single row, which no copy would change.
    if any(is_known(x.shape[2] == 1) and x.stride(2) % _VECTOR != 0 for x in operands):
        return NotImplemented
    bias = _bias_of(attn_mask, [*query.shape[:3], key.shape[2]], query.dtype)
    trains = torch.is_grad_enabled() and any(x.requires_grad for x in operands)
    # Of the fused kernels, only this one is known to give eager mode's zeros for a row that is all masked.
    result = EFFICIENT_ATTENTION(*map(_aligned, operands), bias, trains, dropout_p, scale=scale)[0]
    return result.contiguous()


def _kernel_takes(query: Tensor, key: Tensor, value: Tensor, dropout_p: float) -> bool:
    cuda = torch.backends.cuda
    if not (torch.cuda.is_available() and cuda.mem_efficient_sdp_enabled()):
        return False
    # Never with grouped queries, since nothing here repeats the heads of the key and the value.
    problem = cuda.SDPAParams(query, key, value, None, dropout_p, False, False)
    return cuda.can_use_efficient_attention(problem) and all(size <= _MAX_GRID for size in query.shape[:2])


def _aligned(x: Tensor) -> Tensor:
    """PyTorch does not check the outer strides, and the kernel refuses those that break its vectors."""
    return x if all(is_known(step % _VECTOR == 0) for step in x.stride()[:-1]) else x.contiguous()


def _bias_of(mask: Tensor, sizes: list[int], dtype: torch.dtype) -> Tensor:
    """Gives 0 or -inf for each score. An outer axis along which the mask repeats takes no memory."""
    mask = mask.expand(sizes)
    for axis in range(3):
        if is_known(mask.stride(axis) == 0):
            mask = mask.narrow(axis, 0, 1)
    bias = torch.full(mask.shape, -torch.inf, dtype=dtype, device=mask.device).masked_fill(mask, 0)
    rows = torch.constant_pad_nd(bias, [0, -sizes[3] % _VECTOR]).contiguous()
    return rows.narrow(3, 0, sizes[3]).expand(sizes)
