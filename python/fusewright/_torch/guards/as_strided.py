"""Keeps `as_strided` right on memory that the same graph updates.

AOTAutograd turns an update into a new tensor, which has neither the old one's strides nor the memory around
its elements, and then applies the program's `as_strided` to that. `aot_eager` gives wrong numbers there.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from ..lowering.symbols import last_offset
from ..private import is_known, storage_key, was_written

WINDOW_FALLBACK = "graph with as_strided on an updated tensor"


def guarded(
    module: GraphModule, build: Callable[[], Callable[..., Any]], in_pytorch: Callable[..., Any]
) -> Callable[..., Any]:
    """Gives a function that leaves a call to PyTorch if the traced graph would misplace a window."""
    windows = _windows_on_updates(module.graph)
    if not all(_traced(owner).is_contiguous() for _, owner in windows):
        return in_pytorch
    placeholders = module.graph.find_nodes(op="placeholder")
    watched = {
        placeholders.index(owner)
        for window, owner in windows
        if owner.op == "placeholder" and not _stays_inside(window, _traced(owner))
    }
    compiled = build()
    if not watched:
        return compiled

    def run(*inputs: Any) -> Any:
        return (compiled if all(_fills_storage(inputs[k]) for k in watched) else in_pytorch)(*inputs)

    return run


def _traced(node: Node) -> Any:
    return node.meta.get("example_value")


def _windows_on_updates(graph: Graph) -> list[tuple[Node, Node]]:
    """Pairs each such `as_strided` with the nodes that bring its memory into the graph."""
    windows = [node for node in graph.nodes if _is_window(node) and was_written(node)]
    pairs = []
    for window in windows:
        key = storage_key(_traced(window))
        sharers = [node for node in graph.nodes if storage_key(_traced(node)) == key]
        owners = [node for node in sharers if node.op == "placeholder"] or sharers[:1]
        pairs += [(window, owner) for owner in owners]
    return pairs


def _is_window(node: Node) -> bool:
    name = node.target if node.op == "call_method" else getattr(node.target, "__name__", "")
    return str(name).split(".")[0] in ("as_strided", "as_strided_") and torch.is_tensor(_traced(node))


def _stays_inside(window: Node, owner: torch.Tensor) -> bool:
    """Tells a window that lies among a contiguous tensor's elements, wherever that starts."""
    written: Sequence[Any] = (*window.args[3:], window.kwargs.get("storage_offset"))
    if any(offset is not None for offset in written):
        return False
    view = _traced(window)
    reach = last_offset(view.shape, view.stride())
    return is_known(view.storage_offset() - owner.storage_offset() + reach < owner.numel())


def _fills_storage(tensor: torch.Tensor) -> bool:
    return tensor.untyped_storage().nbytes() == tensor.numel() * tensor.element_size()
