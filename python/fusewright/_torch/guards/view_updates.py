"""Finds updates through the views that AOTAutograd does not carry back to their base rightly.

| View | What tracing does to the base |
|---|---|
| `expand`, or any other that repeats elements | Adds every repeat's change, so `zero_()` on two leaves `-x` |
| `unfold` | Zeroes what no window holds |
| `unsafe_split` | Nothing |
"""

import re
from typing import Any

from torch.fx import Graph, Node, map_arg

from ..nodes import RESHAPES_IN_PLACE, called_name, example
from ..private import hint, silently_updated, storage_key, was_written
from . import Mistraced

VIEW_UPDATE_FALLBACK = "graph that updates an expanded, unfolded or unsafely split view"
_VIEWS = re.compile(r"expand(_as)?|broadcast_(to|tensors)|meshgrid|unsafe_(chunk|split\w*)")
_OPERATORS = "setitem|i(add|sub|mul|truediv|div|floordiv|mod|pow|and|or|xor|lshift|rshift)"
_UPDATES = re.compile(rf"\w*[^_]_|(__)?({_OPERATORS})(__)?")
_KEEP_VALUES = (*RESHAPES_IN_PLACE, "requires_grad_", "detach_", "and_", "or_", "not_")


def check(graph: Graph) -> None:
    """Raises `Mistraced` for one of Dynamo's graphs that has one."""
    targets = (target for node in graph.nodes for target in _targets(node))
    if any(was_written(target) and _is_from_such_a_view(target) for target in targets):
        raise Mistraced(VIEW_UPDATE_FALLBACK)


def _targets(node: Node) -> list[Node]:
    """Lists the operands whose elements a call may change."""
    name = called_name(node)
    found: list[Node] = []
    is_update = (_UPDATES.fullmatch(name) and name not in _KEEP_VALUES) or node.kwargs.get("inplace")
    map_arg((node.args[:1] if is_update else (), node.kwargs.get("out")), found.append)
    return found + (silently_updated(node) if node.op == "call_function" else [])


def _is_from_such_a_view(node: Any) -> bool:
    """Follows the views back from this one."""
    key = storage_key(example(node))
    while node and key:
        if not isinstance(view := example(node), (list, tuple)):
            if storage_key(view) != key:
                return False
            if _overlaps_itself(view):
                return True
        name, node = called_name(node), next(iter(node.all_input_nodes), None)
        # `F.unfold` has the view's name, but makes a new tensor.
        if _VIEWS.fullmatch(name) or (name == "unfold" and storage_key(example(node)) == key):
            return True
    return False


def _overlaps_itself(view: Any) -> bool:
    """At the traced sizes. It is also true of the rare strides that interleave without meeting."""
    if view.is_nested:
        return False
    axes, reach = sorted(zip(map(hint, view.stride()), map(hint, view.shape), strict=True)), 0
    for stride, size in axes:
        if size > 1 and stride <= reach:
            return all(size > 0 for _, size in axes)
        reach += stride * max(size - 1, 0)
    return False
