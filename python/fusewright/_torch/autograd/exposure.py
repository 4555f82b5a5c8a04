"""Keeps the backward pass from reading memory that may change after the forward pass.

The caller can reach the forward pass's inputs and outputs: they are *exposed*. Eager mode needs some of them
unchanged, because autograd saved them. The caller is free to change the rest, and the call itself may update
an input. The partitioner prefers other values to those, and whichever of them it still saves is copied.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, Node

from ..lowering import aliases
from ..lowering.symbols import is_number
from ..nodes import is_recomputed, is_tangent, traced
from ..private import fake_mode_of, is_known
from ..private.joint_graph import is_backward

aten = torch.ops.aten

# In the `meta` of a node that owns exposed memory: its `_Saved`.
_STABLE = "fusewright_saved_in_eager_mode"
# In that of an input which the call changes.
_UPDATED = "fusewright_updated"
_WHOLE = "whole"
# In the place of a tangent: the gradient of a value that was overwritten. What meets only that has no effect.
_ZERO = frozenset(["zero"])
_OVERLAPPING_VIEWS = (aten.as_strided.default, aten.unfold.default)


class _Saved(NamedTuple):
    """What eager mode saves of one tensor, and so needs unchanged."""

    views: frozenset[str] = frozenset()
    # The outputs' gradients for which it does. The caller may change it if it asks only for others.
    tangents: frozenset[str] = frozenset()

    def __or__(self, other: "_Saved") -> "_Saved":
        return _Saved(self.views | other.views, self.tangents | other.tangents)

    def __and__(self, other: "_Saved") -> "_Saved":
        return _Saved(self.views & other.views, self.tangents & other.tangents)


class Exposure:
    """What eager mode saves of a joint graph's inputs and outputs. Make it before any rewrite.

    `updated` has the inputs that the call changes, and `private` those that no caller can reach.
    """

    def __init__(
        self, graph: Graph, output_count: int, updated: Collection[Node], private: Collection[Node]
    ) -> None:
        self._graph, self._output_count = graph, output_count
        root_of = aliases.roots(graph)
        served = _tangents_served(graph, _reads_in_backward)
        saved: defaultdict[Node, _Saved] = defaultdict(_Saved)
        for node in graph.nodes:
            if _is_tensor(node) and not is_backward(node) and any(map(_reads_in_backward, node.users)):
                saved[root_of[node]] |= _Saved(frozenset([_widest_view(node)]), served[node])
        for node in filter(_is_tensor, graph.find_nodes(op="placeholder")):
            if node not in private and not is_backward(node):
                node.meta[_STABLE] = _Saved() if node in updated else saved[node]
                node.meta[_UPDATED] = node in updated
        self._of_outputs = [saved[root_of[node]] for node in self._outputs()]

    def mark_outputs(self) -> None:
        """Call it after the rewrites, which may have put other nodes in the outputs' places."""
        root_of = aliases.roots(self._graph)
        for node, saved in zip(self._outputs(), self._of_outputs, strict=True):
            if (root := root_of[node]).op == "call_function" and _is_tensor(root):
                root.meta[_STABLE] = root.meta.get(_STABLE, saved) & saved

    def _outputs(self) -> list[Node]:
        returned: Any = self._graph.output_node().args[0]
        leaves = [x for item in returned for x in (item if isinstance(item, (list, tuple)) else [item])]
        return [node for node in leaves[: self._output_count] if isinstance(node, Node)]


def is_exposed(root: Node) -> bool:
    """Tells a node whose memory the caller can reach."""
    return _STABLE in root.meta


def save_as_it_is(given: Node) -> None:
    """Spares an input its copy, unless the call changes it. Autograd refuses a change by the caller."""
    if not given.meta.get(_UPDATED):
        given.meta.pop(_STABLE, None)


def needs_copy(root: Node) -> bool:
    """Tells a node of which only a copy can be saved."""
    return is_exposed(root) and not root.meta[_STABLE].views


def copy_unstable(forward: Graph, backward: Graph, first_saved: int) -> None:
    """Replaces each saved tensor that may change by a private copy."""
    root_of, end = aliases.roots(forward), forward.output_node()
    received = {node.name: node for node in backward.find_nodes(op="placeholder")}
    served = _tangents_served(backward, lambda user: not is_number(traced(user)))
    outputs: list[Any] = list(end.args[0])  # type: ignore[arg-type]
    for position, node in enumerate(outputs[first_saved:], first_saved):
        if not _is_tensor(node) or not is_exposed(root_of[node]) or node.name not in received:
            continue
        (views, tangents), reader = root_of[node].meta[_STABLE], received[node.name]
        is_stable = _WHOLE in views or _widest_view(node) in views or not any(_reads_outside(reader, views))
        if is_stable and served[reader] <= tangents:
            continue
        if any(reader in aliases.written_nodes(user) for user in reader.users):
            continue  # the backward pass updates the input itself
        outputs[position] = copy = _copy_of(node)
        reader.meta["val"] = traced(copy)
        reader.name = reader.target = copy.name
    end.args = (tuple(outputs),)


def _is_tensor(node: Any) -> bool:
    meta = traced(node) if isinstance(node, Node) else None
    return isinstance(meta, torch.Tensor) and meta.layout == torch.strided


def _reads_in_backward(user: Node) -> bool:
    is_late = is_backward(user) or is_recomputed(user)
    return is_late and not is_number(traced(user))


def _tangents_served(graph: Graph, reads: Callable[[Node], bool]) -> dict[Node, frozenset[str]]:
    """Gives the tangents with which each node first meets, by way of the users that `reads` accepts."""
    none: frozenset[str] = frozenset()
    upstream: dict[Node, frozenset[str]] = {}
    for node in graph.nodes:
        own = frozenset([node.name]) if is_tangent(node) else none
        is_data = not is_number(traced(node))
        found = own.union(*(upstream[x] for x in node.all_input_nodes)) if is_data else none
        is_zero = found and node.target is aten.zeros_like.default
        upstream[node] = _ZERO if is_zero else (found - _ZERO or found)
    served: dict[Node, frozenset[str]] = {}
    for node in reversed(graph.nodes):
        users = (user for user in node.users if user.op != "output" and reads(user))
        served[node] = none.union(*(upstream[user] or served[user] for user in users))
    return served


def _layout(node: Node) -> str:
    meta = traced(node)
    return str((meta.dtype, meta.shape, meta.stride(), meta.storage_offset()))


def _widest_view(node: Node) -> str:
    """Describes the first view, from the owner on, that has the same elements as this node."""
    while (base := aliases.base_of(node)) is not None:
        if not _is_tensor(base) or node.target in _OVERLAPPING_VIEWS:
            return _layout(node)
        is_all = is_known(traced(node).numel() == traced(base).numel())
        if not is_all and node.target is not aten.expand.default:
            return _layout(node)
        node = base
    return _WHOLE


def _reads_outside(node: Node, stable: Collection[str]) -> Iterator[bool]:
    """Follows the views of a saved tensor to their readers, and stops at those views that are stable."""
    if _is_tensor(node) and _layout(node) in stable:
        return
    for user in node.users:
        if aliases.base_of(user) is node:
            yield from _reads_outside(user, stable)
        else:
            yield not is_number(traced(user))


def _copy_of(node: Node) -> Node:
    graph, meta = node.graph, traced(node)
    # Right away, since the end of the graph overwrites the inputs.
    place = list(graph.find_nodes(op="placeholder"))[-1] if node.op == "placeholder" else node
    with graph.inserting_after(place):
        copy = graph.create_node("call_function", aten.clone.default, (node,), name=f"saved_{node.name}")
    with fake_mode_of(meta), torch.no_grad():
        copy.meta["val"] = meta.clone()
    return copy
