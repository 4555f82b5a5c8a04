"""Warns of the calls to PyTorch that are much slower than what Inductor makes of the same node."""

import torch

from ..nodes import Node, called_name, is_higher_order, tensors_of
from ..private import hint, wrapped_operator
from ..sources import line_of, warn
from .calls import name_of
from .control_flow import bodies_of
from .inputs import is_reachable

# With this many elements, a pass over a tensor takes longer than its launch.
_MANY_ELEMENTS = 1 << 20


def warn_if_costly(node: Node, device: torch.device) -> None:
    """Takes a node that is left to PyTorch, and the device of its graph's kernels."""
    if cost := _cost_of(node, device):
        warn(f"{name_of(wrapped_operator(node))} {cost}.", line_of(node))


def _cost_of(node: Node, device: torch.device) -> str | None:
    if called_name(node).startswith("auto_functionalized"):
        return "gets copies of the tensors that it writes"
    # Flex attention has a warning of its own.
    if is_higher_order(node) and bodies_of(node) and not called_name(node).startswith("flex_attention"):
        return "runs its body in PyTorch, with nothing fused"
    large = [x for x in tensors_of(node) if is_reachable(x) and hint(x.numel()) >= _MANY_ELEMENTS]
    if not large or torch.Tag.pointwise not in getattr(node.target, "tags", ()):
        return None
    if large[0].device != device:
        return f"is not fused on {large[0].device}, since this graph's kernels run on {device}"
    if any(x.is_complex() for each in (node, *node.all_input_nodes) for x in tensors_of(each)):
        return None  # Inductor calls PyTorch for those too
    return "is not fused with these arguments, so it reads and writes its tensors by itself"
