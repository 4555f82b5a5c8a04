"""Finds updates of tensors that PyTorch conjugates or negates lazily, by a flag.

Tracing gives such a tensor's new value no flag, and gives one to the tensor of which it is a view.
"""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Graph

from ..nodes import Node, example
from ..private import silently_updated, was_written

CONJUGATE_FALLBACK = "graph that updates a lazily conjugated tensor"


def is_any_updated(graph: Graph, inputs: Sequence[Any]) -> bool:
    """Tells whether Dynamo's graph changes a conjugated argument, or writes to a flagged tensor."""
    arguments = zip(graph.find_nodes(op="placeholder"), inputs, strict=True)
    if any(was_written(node) and x.is_conj() for node, x in arguments):
        return True
    flagged = (node for node in graph.nodes if was_written(node) and _is_flagged(example(node)))
    return any(_writes(user, node) for node in flagged for user in node.users)


def _is_flagged(x: torch.Tensor) -> bool:
    return x.is_conj() or x.is_neg()


def _writes(call: Node, tensor: Node) -> bool:
    if call.target is operator.setitem:
        return call.args[0] is tensor
    is_returned = example(call) is example(tensor) or call.kwargs.get("out") is tensor
    return is_returned or (call.op == "call_function" and tensor in silently_updated(call))
