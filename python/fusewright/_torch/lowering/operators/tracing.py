"""What our own decompositions share. They run on fake tensors while a graph is traced.

An operator is decomposed, and not translated whole, where the partitioner can use the pieces: it then
saves a narrow input and a few statistics for the backward pass, and recomputes the rest.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

_Function = TypeVar("_Function", bound=Callable[..., Any])

OWN_DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {}


def decomposes(*overloads: Any) -> Callable[[_Function], _Function]:
    """Registers a decomposition. It returns NotImplemented to keep the operator whole."""

    def register(decomposition: _Function) -> _Function:
        OWN_DECOMPOSITIONS.update(dict.fromkeys(overloads, decomposition))
        return decomposition

    return register


def wide(x: Tensor) -> Tensor:
    """Gives a narrow float as float32."""
    return x.float() if x.is_floating_point() and x.element_size() < 4 else x


def fma(x: Tensor, factor: Tensor | None, addend: Tensor | None) -> Tensor:
    """Gives x * factor + addend in the type of x, with one rounding. Either may be absent."""
    if factor is None:
        return x if addend is None else x + addend.to(x.dtype)
    return (
        x * factor.to(x.dtype) if addend is None else torch.addcmul(addend.to(x.dtype), x, factor.to(x.dtype))
    )


def total(x: Tensor, axes: list[int]) -> Tensor:
    """Sums over these axes, which may be none, and keeps them."""
    return x.sum(axes, keepdim=True) if axes else x
