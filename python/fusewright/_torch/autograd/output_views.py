"""Tells autograd which of a graph's outputs are views of one tensor.

AOTAutograd does so only for outputs that need a gradient, or are views of an argument. The others would share
memory but no history, so a later update of one would not reach the gradient of another.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import GraphModule, Node

from ..lowering.inputs import storage_row
from ..nodes import example
from ..private import FakeTensor, storage_key, view_base

# For each base with several outputs: its own position if it is returned, and its views'.
Families = list[tuple[int | None, list[int]]]


def linked(families: Families, compiled: Callable[..., Any]) -> Callable[..., Any]:
    """Gives a function that takes such outputs again, as views of their base."""
    if not families:
        return compiled

    def run(*inputs: Any) -> list[Any]:
        outputs = list(compiled(*inputs))
        for owner, views in families:
            base = storage_row(outputs[views[0]], whole=True).detach() if owner is None else outputs[owner]
            for k in views:
                view = outputs[k]
                outputs[k] = base.as_strided(view.shape, view.stride(), view.storage_offset())
        return outputs

    return run


def families_of(module: GraphModule) -> Families:
    """Finds such outputs in one of Dynamo's graphs."""
    given = {storage_key(example(x)) for x in module.graph.find_nodes(op="placeholder")}
    returned: Any = module.graph.output_node().args[0]
    owners: dict[int, int] = {}
    views: dict[int, list[int]] = {}
    for position, node in enumerate(returned if isinstance(returned, (list, tuple)) else ()):
        output: Any = example(node) if isinstance(node, Node) else None
        if not _is_plain(output) or storage_key(output) in given:
            continue
        base = view_base(output)
        if base is None:
            owners[id(output)] = position
        elif _is_plain(base) and base.dtype == output.dtype:
            views.setdefault(id(base), []).append(position)
    return [(owners.get(base), found) for base, found in views.items() if base in owners or len(found) > 1]


def _is_plain(traced: Any) -> bool:
    is_strided = type(traced) is FakeTensor and traced.layout == torch.strided
    return is_strided and not (traced.requires_grad or traced.is_conj() or traced.is_neg())
