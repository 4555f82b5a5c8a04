"""The operators that PyTorch takes apart for us."""

from collections.abc import Callable
from typing import Any

import torch

from ..private import get_decompositions

aten = torch.ops.aten


def decompositions() -> dict[Any, Callable[..., Any]]:
    """Gives the table that tracing applies. It is explicit, since PyTorch's own sets drift."""
    return get_decompositions([aten.t])
