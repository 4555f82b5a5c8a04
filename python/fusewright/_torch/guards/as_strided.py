"""Keeps `as_strided` right on memory that the same graph updates.

AOTAutograd turns an update into a new tensor, which has neither the old one's strides nor the memory around
its elements, and then applies the program's `as_strided` to that. `aot_eager` gives wrong numbers there.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Graph, Node

from ..lowering.symbols import last_offset
from ..nodes import called_name, example
from ..private import is_known, storage_key, was_written
from . import Check, Mistraced

WINDOW_FALLBACK = "graph with as_strided on an updated tensor"


def check_for(graph: Graph) -> Check | None:
    """Gives the check for a window that is misplaced only if an argument is a part of a larger storage."""
    placeholders, watched = graph.find_nodes(op="placeholder"), set()
    for window in filter(_is_window_on_update, graph.nodes):
        key = storage_key(example(window))
        sharers = [node for node in graph.nodes if storage_key(example(node)) == key]
        # These bring the window's memory into the graph.
        for owner in [node for node in sharers if node.op == "placeholder"] or sharers[:1]:
            if not example(owner).is_contiguous():
                raise Mistraced(WINDOW_FALLBACK)
            if owner.op == "placeholder" and not _stays_inside(window, example(owner)):
                watched.add(placeholders.index(owner))
    return functools.partial(_has_part, watched) if watched else None


def _is_window_on_update(node: Node) -> bool:
    return called_name(node) in ("as_strided", "as_strided_") and was_written(node)


def _stays_inside(window: Node, owner: torch.Tensor) -> bool:
    """Tells a window that lies among a contiguous tensor's elements, wherever that starts."""
    if any(offset is not None for offset in (*window.args[3:], window.kwargs.get("storage_offset"))):
        return False
    view = example(window)
    reach = last_offset(view.shape, view.stride())
    return is_known(view.storage_offset() - owner.storage_offset() + reach < owner.numel())


def _has_part(watched: set[int], inputs: Sequence[Any]) -> bool:
    return any(inputs[k].untyped_storage().nbytes() != inputs[k].nbytes for k in watched)
