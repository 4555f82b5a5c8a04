"""Merges equal nodes of a joint graph, so that what the passes compute twice is saved once.

PyTorch's partitioner has such a pass, but that one takes -0.0 for 0.0 and imports most of Inductor.
"""

import operator
from typing import Any

import torch
from torch.fx import Graph

from ..lowering import aliases
from ..lowering.symbols import is_number
from ..nodes import Node, traced
from ..private import is_mutating


def merge_duplicates(graph: Graph) -> None:
    """Leaves alone what a caller can get hold of, and never merges across a write."""
    if not aliases.is_joint(graph):
        return
    root_of = aliases.roots(graph)
    returned = aliases.returned_roots(graph, root_of)
    returned |= {root.all_input_nodes[0] for root in returned if root.target is operator.getitem}
    seen: dict[object, Node] = {}
    for node in list(graph.nodes):
        if is_mutating(node.target):
            seen.clear()
        elif _is_pure(node) and root_of[node] not in returned:
            key = (node.target, _key(node.args), _key(list(node.kwargs.items())), node.meta.get("recompute"))
            if (first := seen.setdefault(key, node)) is not node:
                node.replace_all_uses_with(first)
                graph.erase_node(node)


def _is_pure(node: Node) -> bool:
    if node.op != "call_function" or node.meta.get("unbacked_bindings"):
        return False
    if not hasattr(node.target, "namespace"):
        return node.target is operator.getitem or is_number(traced(node))
    if node.target.namespace not in ("aten", "prims") or "empty" in str(node.target):
        return False
    return torch.Tag.nondeterministic_seeded not in node.target.tags


def _key(argument: Any) -> object:
    if isinstance(argument, (list, tuple)):
        return tuple(map(_key, argument))
    if isinstance(argument, torch.fx.Node):
        return argument
    return id(argument) if isinstance(argument, torch.Tensor) else (type(argument), repr(argument))
