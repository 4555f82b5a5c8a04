"""Takes attention with a few queries apart into two thin products and a softmax, which are all generated.

The planner runs them in one pass, and takes in whatever computes the keys and values. A library's kernel
would need a paged, quantised or repeated cache to be copied first. This acts during tracing, ahead of
PyTorch's choice of a kernel.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..private import is_known
from ..private.dispatcher import guarded
from ..private.joint_graph import is_traced_plainly, unrecorded
from .editing import HALVES, has_tensor_cores, is_static
from .matmul import can_write_float32

aten = torch.ops.aten

_VECTOR = 8
_MAX_QUERIES = 8
# The queries of all heads that share their keys.
_MAX_GROUPED_QUERIES = 64
# A product with more rows, or fewer terms, would go to cuBLAS.
_MAX_ROWS = 16
_MIN_KEYS = 8


def attend_by_products(as_traced: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Any:
    """Stands for `scaled_dot_product_attention`, or gives NotImplemented to leave it to PyTorch."""
    result = _attend(*args, **kwargs)
    if result is NotImplemented:
        return result
    with unrecorded():
        eager = as_traced(*args, **kwargs)
    return result.new_empty_strided(eager.shape, eager.stride()).copy_(result)


def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    tensors = [query, key, value, *([] if attn_mask is None else [attn_mask])]
    if dropout_p or is_causal or not _is_inference(tensors) or not _suits(query, key, value):
        return NotImplemented
    (batch, heads, queries, width), groups = query.shape, key.shape[1]
    if heads != groups and not enable_gqa:
        return NotImplemented

    sharing = max(n for n in range(1, _MAX_ROWS // queries + 1) if heads // groups % n == 0)
    if heads > groups * sharing:
        key, value = (x.repeat_interleave(heads // (groups * sharing), 1) for x in (key, value))

    def product(left: Tensor, right: Tensor) -> Tensor:
        left = left.reshape(batch * (heads // sharing), sharing * queries, left.shape[3])
        sums: Tensor = aten.bmm.dtype(left, right.flatten(0, 1), torch.float32)
        return sums.view(batch, heads, queries, right.shape[3])

    scores = product(query, key.mT) * (width**-0.5 if scale is None else scale)
    if attn_mask is not None:
        is_bool = attn_mask.dtype == torch.bool
        scores = scores + (torch.where(attn_mask, 0.0, -math.inf) if is_bool else attn_mask)
    # As in the fused kernels, a query whose keys are all masked gives zeros, and the weights are normalised
    # last. They are rounded only where the products run apart.
    top = scores.amax(-1, keepdim=True)
    weights = (scores - top.masked_fill(top == -math.inf, 0)).exp()
    total = weights.sum(-1, keepdim=True)
    return (product(weights.to(value.dtype), value) / total.masked_fill(total == 0, 1)).to(value.dtype)


def _is_inference(tensors: list[Tensor]) -> bool:
    if not all(is_traced_plainly(x) and has_tensor_cores(x) for x in tensors):
        return False
    cuda = torch.backends.cuda
    # Someone who allows only the reference kernel wants its float32 weights.
    may_fuse = cuda.flash_sdp_enabled() or cuda.mem_efficient_sdp_enabled() or cuda.cudnn_sdp_enabled()
    return may_fuse and not (torch.is_grad_enabled() and any(x.requires_grad for x in tensors))


def _suits(query: Tensor, key: Tensor, value: Tensor) -> bool:
    if any(x.ndim != 4 or x.dtype != query.dtype for x in (query, key, value)) or query.dtype not in HALVES:
        return False
    (batch, heads, queries, width), groups = query.shape, key.shape[1]
    if not is_static(heads, queries, width, groups, value.shape[3]) or 0 in (heads, queries, width, groups):
        return False
    sizes = zip((batch, *key.shape[:3]), (key.shape[0], *value.shape[:3]), strict=True)
    return (
        heads % groups == 0
        and queries <= _MAX_QUERIES
        and width % _VECTOR == value.shape[3] % _VECTOR == 0
        and heads // groups * queries <= _MAX_GROUPED_QUERIES
        and is_known(key.shape[2] > 0)
        and not is_known(key.shape[2] < _MIN_KEYS)
        and all(guarded(a == b) for a, b in sizes)
        and (not query.is_cuda or can_write_float32(query))
    )
