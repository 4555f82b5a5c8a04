"""Finds the changes of shape that AOTAutograd would trace wrongly."""

import itertools
from typing import Any

import torch
from torch.fx import Graph, Node

from ..lowering.aliases import is_dense
from ..nodes import RESHAPES_IN_PLACE, TRANSPOSES_IN_PLACE, called_name, example
from ..private import storage_key, view_base, was_written
from . import Mistraced

RESHAPE_FALLBACK = "graph that reshapes an updated argument with gaps"
TRANSPOSE_FALLBACK = "graph that updates a view and transposes it in place"
BASE_FALLBACK = "graph that reshapes the base of a view in place"
_VIEW_OR_COPY = ("reshape", "reshape_as", "flatten", "ravel", "contiguous")


def check(graph: Graph) -> None:
    """Raises `Mistraced` for one of Dynamo's graphs that has one."""
    if _takes_copy_for_view(graph):
        raise Mistraced(RESHAPE_FALLBACK)
    if any(map(_transposes_updated_view, graph.nodes)):
        raise Mistraced(TRANSPOSE_FALLBACK)
    if any(map(_reshapes_a_base, graph.nodes)):
        raise Mistraced(BASE_FALLBACK)


def _reshapes_a_base(node: Node) -> bool:
    """Autograd would take the earlier views again, from the new shape."""
    if called_name(node) not in RESHAPES_IN_PLACE or not example(node).requires_grad:
        return False
    earlier = map(example, itertools.takewhile(lambda x: x is not node, node.graph.nodes))
    return any(torch.is_tensor(x) and view_base(x) is example(node) for x in earlier)


def _transposes_updated_view(node: Node) -> bool:
    """The update's gradient would be traced as if the view had not been transposed."""
    if called_name(node) not in TRANSPOSES_IN_PLACE:
        return False
    view = example(node)
    return view.requires_grad and view_base(view) is not None and was_written(node, times=2)


def _takes_copy_for_view(graph: Graph) -> bool:
    """AOTAutograd traces a dense clone in the place of an updated argument that needs a gradient.

    If the argument has gaps, what eager mode copies out of it would then follow its updates.
    """
    updated = (example(node) for node in graph.find_nodes(op="placeholder") if was_written(node))
    cloned = {storage_key(x) for x in updated if x.requires_grad and _has_gaps(x)}
    return bool(cloned) and any(
        storage_key(example(source)) in cloned and storage_key(example(node)) not in cloned
        for node in graph.nodes
        if called_name(node) in _VIEW_OR_COPY
        for source in node.all_input_nodes[:1]
    )


def _has_gaps(tensor: Any) -> bool:
    is_strided = storage_key(tensor) is not None and not tensor.is_nested
    return is_strided and not is_dense(tensor.shape, tensor.stride())
