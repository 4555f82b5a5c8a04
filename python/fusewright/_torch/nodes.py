"""Reads what tracing noted on the nodes of an ATen graph, or of one of Dynamo's."""

import operator
from typing import Any, TypeAlias

import torch
from torch.utils.checkpoint import CheckpointPolicy

# An fx node. Its arguments' types depend on its operator, which a type checker cannot follow.
Node: TypeAlias = Any

TRANSPOSES_IN_PLACE = ("t_", "transpose_", "swapaxes_", "swapdims_")
RESHAPES_IN_PLACE = (*TRANSPOSES_IN_PLACE, "squeeze_", "unsqueeze_", "as_strided_")
# In the `meta` of each node from the backward pass of a custom Function: a name that only those nodes share.
CUSTOM_BACKWARD = "fusewright_custom_backward"


def traced(node: Node) -> Any:
    """Gives a node's fake tensor, its number, or a sequence of those."""
    return node.meta.get("val")


def example(node: Node) -> Any:
    """As `traced`, in one of Dynamo's graphs."""
    return node.meta.get("example_value")


def attribute(node: Node) -> Any:
    """Gives the constant or the nested module that a `get_attr` node stands for."""
    return operator.attrgetter(node.target)(node.graph.owning_module)


def called_name(node: Node) -> str:
    """Gives the name of the function, method or operator that a node calls, without an overload's."""
    name = getattr(node.target, "__name__", node.target) if node.op.startswith("call_") else ""
    return str(name).partition(".")[0]


def results_of(node: Node) -> list[Any]:
    """Lists what tracing gave for each result that is present."""
    value = traced(node)
    return [x for x in (value if isinstance(value, (list, tuple)) else [value]) if x is not None]


def tensors_of(node: Node) -> list[torch.Tensor]:
    """Lists the fake tensors among a node's results."""
    return [x for x in results_of(node) if isinstance(x, torch.Tensor)]


def is_higher_order(node: Node, *names: str) -> bool:
    """Tells a call of a higher-order operator, and given names, of one of those."""
    return getattr(node.target, "namespace", None) == "higher_order" and (
        not names or called_name(node) in names
    )


def is_tangent(node: Node) -> bool:
    """Tells an input that is the gradient of an output."""
    return bool(node.op == "placeholder" and node.name.startswith("tangents"))


def is_recomputed(node: Node) -> bool:
    """Tells a node that the backward pass is to compute again, as under a checkpoint."""
    return node.meta.get("recompute") in (CheckpointPolicy.MUST_RECOMPUTE, CheckpointPolicy.PREFER_RECOMPUTE)
