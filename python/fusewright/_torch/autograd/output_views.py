"""Tells autograd which of a graph's outputs are views of one tensor.

AOTAutograd does so only for outputs that need a gradient, or are views of an argument. The others would share
memory but no history, so a later update of one would not reach the gradient of another.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Graph, Node

from ..lowering.inputs import storage_row
from ..nodes import example
from ..private import FakeTensor, FunctionalTensor, storage_key, view_base

# For each base with several outputs: its own position if it is returned, and its views'.
Families = list[tuple[int | None, list[int]]]


def linked(families: Families, compiled: Callable[..., Any]) -> Callable[..., Any]:
    """Gives a function that takes such outputs again, as views of their base."""
    if not families:
        return compiled

    def run(*inputs: Any) -> list[Any]:
        outputs = list(compiled(*inputs))
        for owner, views in families:
            if owner is None:
                finest = min((outputs[k] for k in views), key=torch.Tensor.element_size)
                base = storage_row(finest.conj() if finest.is_conj() else finest, whole=True).detach()
            else:
                base = outputs[owner]
            for k in views:
                outputs[k] = _taken_from(base, outputs[k])
        return outputs

    return run


def _taken_from(base: torch.Tensor, view: torch.Tensor) -> torch.Tensor:
    """Either may be complex, and the other real."""
    if view.is_conj():
        return _taken_from(base, view.conj()).conj()
    if view.is_complex() and not base.is_complex():
        return torch.view_as_complex(_taken_from(base, torch.view_as_real(view)))
    source = base if base.dtype == view.dtype else torch.view_as_real(base)
    return source.as_strided(view.shape, view.stride(), view.storage_offset())


def families_of(graph: Graph) -> Families:
    """Finds such outputs in one of Dynamo's graphs."""
    given = {storage_key(example(x)) for x in graph.find_nodes(op="placeholder")}
    returned: Any = graph.output_node().args[0]
    owners: dict[int, int] = {}
    views: dict[int, list[int]] = {}
    for position, node in enumerate(returned if isinstance(returned, (list, tuple)) else ()):
        output: Any = example(node) if isinstance(node, Node) else None
        if not _is_plain(output) or storage_key(output) in given:
            continue
        base = view_base(output)
        if base is None:
            owners[id(output)] = position
        elif _is_plain(base) and not base.is_conj() and base.dtype.to_real() == output.dtype.to_real():
            views.setdefault(id(base), []).append(position)
    return [(owners.get(base), found) for base, found in views.items() if base in owners or len(found) > 1]


def _is_plain(traced: Any) -> bool:
    is_strided = type(traced) in (FakeTensor, FunctionalTensor) and traced.layout == torch.strided
    return is_strided and not (traced.requires_grad or traced.is_neg())
