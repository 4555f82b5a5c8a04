"""Chooses what the forward pass saves: the cut of the joint graph that moves and holds the fewest bytes.

Kernels of the backward pass compute elementwise values again from what is saved. Libraries cannot, so their
operands are saved as they are, and that does not make those free for a kernel to read.
"""

import math
import operator
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.utils.checkpoint import CheckpointPolicy

from ..lowering import aliases
from ..lowering.inputs import home_device, is_plain
from ..lowering.operators.random import PHILOX
from ..lowering.registry import EXPENSIVE, TRANSLATIONS
from ..lowering.symbols import is_number
from ..nodes import is_recomputed, results_of, tensors_of, traced
from ..private import hint, is_mutating
from . import exposure

aten = torch.ops.aten

# The price of a saved byte: the backward pass reads it, and the forward pass may have to write and hold it.
_READ, _WRITE, _HOLD = 2, 2, 1
# A tensor with this many times fewer elements than another costs next to nothing beside it.
_NEGLIGIBLE = 4
# A value this many times larger than what it comes from is not stored, even across a call.
_WIDENED = 1.5
_ALIGNMENT = 16
# The types in which weights are quantized or packed. Below this size, such a tensor is taken for a mask.
_QUANTIZED = (torch.int8, torch.uint8, torch.int16, torch.int32, torch.float8_e4m3fn, torch.float8_e5m2)
_LEAST_WEIGHT_BYTES = 2048


def saved_values(graph: Graph, forward: set[Node], backward: set[Node]) -> list[Node] | None:
    """Gives None where only something that cannot be saved would do."""
    return _Partition(graph, forward).choose(backward)


def _elements(node: Node) -> int:
    return sum(math.prod(map(hint, x.shape)) for x in tensors_of(node))


def _bytes(node: Node) -> int:
    return _elements(node) * int(traced(node).itemsize)


def _has_unaligned_rows(tensor: Any) -> bool:
    if not is_plain(tensor) or tensor.ndim < 2:
        return False
    row = max(1, hint(tensor.shape[aliases.axes_by_stride(tensor)[-1]])) * tensor.itemsize
    return bool(row % _ALIGNMENT)


def _needs_its_storage(view: Node, root: Node) -> bool:
    """Tells a view that could not be taken again from a copy of its base, so is saved itself."""
    return view.target is aten.as_strided.default and exposure.is_exposed(root)


class _Partition:
    def __init__(self, graph: Graph, forward: set[Node]) -> None:
        self._graph = graph
        self._device = home_device(graph)
        self._root_of = aliases.roots(graph, stops_at=_needs_its_storage)
        items = graph.find_nodes(op="call_function", target=operator.getitem)
        self._forward = forward = forward | {item for item in items if item.args[0] in forward}
        self._calls = {node for node in graph.nodes if self._is_call(node)}
        self._owner_of = aliases.roots(graph)
        # What the forward pass has in memory whether or not it is saved, and what it also holds anyway.
        self._held = {node for node in forward if node.op == "placeholder"}
        self._written = set(self._held)
        self._banned = {node for node in forward if self._cannot_repeat(node)}
        self._note_stores()
        self._ban_streams()

    def choose(self, backward: set[Node]) -> list[Node] | None:
        early = self._computable_early(backward)
        wanted = self._ancestors([node for node in backward if node.op != "output"], early)
        late = wanted - early
        roots = {self._root_of[x] for call in late & self._calls for x in call.all_input_nodes}
        operands = {root for root in roots & early if self._is_left_for_calls(root)}
        for root in list(operands):
            if weights := self._quantized_sources(root):
                operands.remove(root)
                for weight in weights:
                    exposure.save_as_it_is(weight)
        self._held |= operands
        self._written |= operands
        needs = backward & early
        for user in late:
            for source in early.intersection(user.all_input_nodes):
                is_left = user in self._calls and self._root_of[source] in operands
                needs.update(self._sizes_for_views(source) if is_left else [source])
        cut = self._cheapest_cut(needs)
        if cut is None:
            return None
        saved, recomputed = cut
        for node in sorted(operands):
            saved.add(self._twin(node, late) if node in recomputed else node)
        return sorted(saved)

    # What each node is.

    def _is_view(self, node: Node) -> bool:
        return self._root_of[node] is not node and not is_mutating(node.target)

    def _is_call(self, node: Node) -> bool:
        if node.op != "call_function" or node.target is operator.getitem or self._is_view(node):
            return False
        if is_number(traced(node)):
            return hasattr(node.target, "namespace") and not str(node.target).startswith("aten.sym_")
        at_home = all(is_plain(x) and (x.device == self._device or x.ndim == 0) for x in results_of(node))
        return node.target not in TRANSLATIONS or not at_home

    def _cannot_repeat(self, node: Node) -> bool:
        if node.op == "get_attr" or is_recomputed(node) or self._is_view(node):
            return False
        if node.op == "placeholder" or node in self._calls or node.target is PHILOX:
            return True
        if node.target is operator.getitem or node.meta.get("recompute") == CheckpointPolicy.MUST_SAVE:
            return True
        if self._owner_of[node] is not self._root_of[node]:
            return True
        if is_number(traced(node)):
            return False
        shrinks = any(_elements(x) > _elements(node) for x in node.all_input_nodes)
        return shrinks or isinstance(traced(node), (list, tuple)) or node.target in EXPENSIVE

    def _note_stores(self) -> None:
        returned = self._graph.output_node().all_input_nodes
        for node in self._forward:
            maker = node.args[0] if node.target is operator.getitem else node
            if maker in self._calls or any(x in self._calls and x in self._forward for x in node.users):
                self._written.add(self._root_of[node])
        self._written.update(self._root_of[node] for node in returned if node in self._forward)

    def _ban_streams(self) -> None:
        """Finds what lives across a call, as a residual stream does. Repeating its users would chain."""
        nodes = [node for node in self._graph.nodes if node in self._forward]
        after, before = self._calls_around(nodes)
        origin: dict[Node, int] = {}  # the bytes that computing a node again would read
        for node in nodes:
            if self._is_view(node) or not isinstance(traced(node), torch.Tensor):
                continue
            sources = [self._root_of[x] for x in node.all_input_nodes if self._root_of[x] in origin]
            streams = (
                x
                for x in sources
                if self._is_computed(x) and before[x] <= after[node] and origin[x] > _bytes(x) / _WIDENED
            )
            is_large = (_elements(x) * _NEGLIGIBLE > _elements(node) > 0 for x in streams)
            if self._is_computed(node) and not is_recomputed(node) and any(is_large):
                self._banned.add(node)
                self._written.add(node)
            origin[node] = _bytes(node) if node in self._banned else sum(origin[x] for x in sources)

    def _calls_around(self, nodes: list[Node]) -> tuple[dict[Node, float], dict[Node, float]]:
        """Gives the place of the last call that each node waits for, and of the first that waits for it."""
        places = {node: k for k, node in enumerate(nodes) if node in self._calls}
        after: dict[Node, float] = {}
        for node in nodes:
            after[node] = places.get(node, max((after.get(x, -1) for x in node.all_input_nodes), default=-1))
        before: dict[Node, float] = {}
        for node in reversed(nodes):
            before[node] = min((places.get(x, before.get(x, math.inf)) for x in node.users), default=math.inf)
        return after, before

    def _is_computed(self, node: Node) -> bool:
        return node.op == "call_function" and node not in self._calls and node.target is not operator.getitem

    # What the backward pass needs.

    def _ancestors(self, starts: list[Node], ends: set[Node]) -> set[Node]:
        found, pending = set(starts), list(starts)
        while pending:
            node = pending.pop()
            fresh = [] if node in ends else [x for x in node.all_input_nodes if x not in found]
            found.update(fresh)
            pending.extend(fresh)
        return found

    def _computable_early(self, backward: set[Node]) -> set[Node]:
        """Gives what the forward pass computes, or its kernels could. What is checkpointed comes late."""
        early: set[Node] = set()
        for node in self._graph.nodes:
            is_open = node not in backward and node not in self._calls and node.op != "placeholder"
            could_be = is_open and node.target is not PHILOX and early.issuperset(node.all_input_nodes)
            if (node in self._forward or could_be) and not is_recomputed(node):
                early.add(node)
        return early

    def _is_left_for_calls(self, node: Node) -> bool:
        """Tells a tensor of the forward pass, or a narrower copy of one that its kernel can write as well."""
        if not isinstance(traced(node), torch.Tensor) or node.op == "get_attr":
            return False
        source = node
        while source not in self._forward and len(source.all_input_nodes) == 1:
            source = source.all_input_nodes[0]
        root = self._root_of[source]
        is_copy = root in self._forward and self._is_computed(root) and _elements(root) == _elements(node) > 0
        return node in self._forward or (is_copy and _bytes(node) < _bytes(root))

    def _quantized_sources(self, node: Node) -> list[Node]:
        """Gives the quantized inputs of which a node is a widened copy, which kernels could compute again."""
        if not self._is_computed(node) or not traced(node).is_floating_point():
            return []
        origins = [x for x in self._ancestors([node], self._banned) if x in self._banned and tensors_of(x)]
        if any(x.op != "placeholder" for x in origins) or sum(map(_bytes, origins)) * _WIDENED > _bytes(node):
            return []
        return [x for x in origins if traced(x).dtype in _QUANTIZED and _bytes(x) >= _LEAST_WEIGHT_BYTES]

    def _sizes_for_views(self, node: Node) -> list[Node]:
        """Gives what else it takes to get from a tensor to this view of it."""
        sizes: list[Node] = []
        while self._is_view(node):
            node, *others = node.all_input_nodes
            sizes += others
        return sizes

    # The cut.

    def _price(self, node: Node) -> float:
        meta = traced(node)
        if is_number(meta):
            return 1
        if not isinstance(meta, torch.Tensor):
            return 0 if node.op == "placeholder" else math.inf
        if self._is_view(node):
            return math.inf
        size = max(_bytes(node), 1)
        read = _READ * (2 if _has_unaligned_rows(meta) else 1)
        if exposure.needs_copy(self._owner_of[node]):
            return size * (read + _WRITE + _HOLD)
        return size * (read + _WRITE * (node not in self._written) + _HOLD * (node not in self._held))

    def _cheapest_cut(self, needs: set[Node]) -> tuple[set[Node], set[Node]] | None:
        """Gives what to save and what to compute again."""
        import networkx  # PyTorch requires it, and only training needs it

        # Each node is an edge, from its operands' side to its users'.
        reach = self._ancestors(list(needs), self._banned)
        nodes = [node for node in self._graph.nodes if node in reach]
        number = {node: 2 * k for k, node in enumerate(nodes)}
        network, source, sink = networkx.DiGraph(), -1, -2
        network.add_nodes_from((source, sink))
        for node, k in number.items():
            network.add_edge(k, k + 1, capacity=math.inf if is_recomputed(node) else self._price(node))
            feeds = [source] if node in self._banned else [number[x] + 1 for x in node.all_input_nodes]
            network.add_edges_from((feed, k) for feed in feeds)
            if node in needs:
                network.add_edge(k + 1, sink)
        try:
            flow = networkx.algorithms.flow.boykov_kolmogorov
            _, (_, later) = networkx.minimum_cut(network, source, sink, flow_func=flow)
        except networkx.NetworkXUnbounded:
            return None
        saved = {node for node, k in number.items() if k not in later and k + 1 in later}
        return saved, self._ancestors(list(needs), saved) - saved

    def _twin(self, node: Node, late: set[Node]) -> Node:
        """Gives the backward pass's calls an alias to take, since its kernels compute the node again."""
        with self._graph.inserting_after(node):
            alias = self._graph.call_function(aten.alias.default, (node,))
        alias.meta.update(node.meta)
        pending = [(node, alias)]
        while pending:
            original, twin = pending.pop()
            for user in list(original.users):
                if user in late and user in self._calls:
                    user.replace_input_with(original, twin)
                elif self._root_of.get(user) is node and self._is_view(user):
                    with self._graph.inserting_after(user):
                        view = self._graph.node_copy(user)
                    view.replace_input_with(original, twin)
                    pending.append((user, view))
        return alias
