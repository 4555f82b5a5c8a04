"""Reads what tracing noted on the nodes of an ATen graph."""

from typing import Any, TypeAlias

import torch
from torch.utils.checkpoint import CheckpointPolicy

# An fx node. Its arguments' types depend on its operator, which a type checker cannot follow.
Node: TypeAlias = Any


def traced(node: Node) -> Any:
    """Gives a node's fake tensor, its number, or a sequence of those."""
    return node.meta.get("val")


def results_of(node: Node) -> list[Any]:
    """Lists what tracing gave for each result that is present."""
    value = traced(node)
    return [x for x in (value if isinstance(value, (list, tuple)) else [value]) if x is not None]


def tensors_of(node: Node) -> list[torch.Tensor]:
    """Lists the fake tensors among a node's results."""
    return [x for x in results_of(node) if isinstance(x, torch.Tensor)]


def is_recomputed(node: Node) -> bool:
    """Tells a node that the backward pass is to compute again, as under a checkpoint."""
    return node.meta.get("recompute") in (CheckpointPolicy.MUST_RECOMPUTE, CheckpointPolicy.PREFER_RECOMPUTE)
