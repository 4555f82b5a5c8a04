"""Nearest-neighbour upsampling as a broadcast, which needs no indices, and whose gradient is a plain sum."""

from typing import Any

from torch import Tensor

from ...private import hint, is_known, suggest_memory_format
from ...private.dispatcher import Dispatch
from ...private.joint_graph import is_traced_plainly


def upsample_nearest(dispatch: Dispatch, x: Tensor, sizes: Any, scales: Any) -> Any:
    """Stands for the overloads that `interpolate` calls, which take either sizes or scales."""
    factors = _factors(x, sizes, scales)
    has_its_rank = f"{x.ndim - 2}d" in dispatch.operator.name()
    if factors is None or not (has_its_rank and is_traced_plainly(x) and x.is_floating_point()):
        return dispatch.as_traced(x, sizes, scales)
    pairs = list(zip(x.shape[2:], factors, strict=True))
    spread = x[(slice(None), slice(None), *(slice(None), None) * len(pairs))]
    repeated = spread.expand(*x.shape[:2], *(n for pair in pairs for n in pair))
    result = repeated.reshape(*x.shape[:2], *(size * factor for size, factor in pairs))
    return result.clone(memory_format=suggest_memory_format(x))


def _factors(x: Tensor, sizes: Any, scales: Any) -> list[int] | None:
    """PyTorch multiplies each position by a rounded reciprocal, which is exact only for a power of two."""
    given = scales if sizes is None else sizes
    if (sizes is None) == (scales is None) or len(given) != x.ndim - 2 or hint(x.numel()) == 0:
        return None
    if sizes is not None:
        scales = [hint(new) // hint(old) for new, old in zip(sizes, x.shape[2:], strict=True)]
        if not all(is_known(new == old * k) for new, old, k in zip(sizes, x.shape[2:], scales, strict=True)):
            return None
    is_exact = all(type(k) in (int, float) and k in (1, 2, 4, 8, 16, 32) for k in scales)
    return list(map(int, scales)) if is_exact else None
