"""Eager mode with a complex `neg` that always flips both signs.

On a CPU, PyTorch negates whole vectors by subtracting them from zero, and the elements that are left over by
flipping their signs. So the negation of +0 is +0 or -0, depending on the element's position.
"""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

_NEGATIONS = (torch.ops.aten.neg.default, torch.ops.aten.neg_.default)


class ExactNegation(TorchDispatchMode):
    """Corrects those signs, and notes whether there was one to correct."""

    has_corrected = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func not in _NEGATIONS or not args[0].is_complex():
            return func(*args, **(kwargs or {}))
        exact = -torch.view_as_real(args[0].clone())
        result = func(*args)
        parts = torch.view_as_real(result)
        self.has_corrected |= not torch.equal(parts.signbit(), exact.signbit())
        parts.copy_(exact)
        return result
