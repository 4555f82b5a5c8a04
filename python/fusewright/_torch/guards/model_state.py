"""Keeps a graph right when a parameter or a buffer changes its shape or type in place.

PyTorch 2.11 skips its guard on such a tensor for as long as it is the same object. The executor then refuses
the call, before it has done anything.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from ..._core import InternalError
from ..private import is_model_state
from . import fall_back

STATE_FALLBACK = "graph whose parameter or buffer was reshaped in place"


def guarded(compiled: Callable[..., Any], module: GraphModule, examples: Sequence[Any]) -> Callable[..., Any]:
    """Gives a function that leaves such calls to PyTorch."""
    placeholders = module.graph.find_nodes(op="placeholder")
    traced = {k: _facts(examples[k]) for k, node in enumerate(placeholders) if is_model_state(node)}
    if not traced:
        return compiled

    def run(*inputs: Any) -> Any:
        try:
            return compiled(*inputs)
        except InternalError:
            if all(_facts(inputs[k]) == facts for k, facts in traced.items()):
                raise
        return fall_back(module, inputs, STATE_FALLBACK)

    return run


def _facts(tensor: torch.Tensor) -> str:
    return str((tensor.shape, tensor.dtype, tensor.device))
