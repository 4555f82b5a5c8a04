"""Every use of PyTorch's private modules, so that a new release can break only this file."""

from collections.abc import Callable, Sequence
from typing import Any

import torch._decomp


def get_decompositions(operators: Sequence[Any]) -> dict[Any, Callable[..., Any]]:
    """Gives PyTorch's own decompositions of these overloads or packets."""
    return dict(torch._decomp.get_decompositions(operators))
