"""Runs a backward graph without the gradients of the outputs that the loss does not use.

Eager mode never runs that part of the backward pass. Running it on zeros would give NaN for 0 * inf, give
zeros to a parameter that should get no gradient, and read tensors that the caller is free to change.
"""

import math
from collections.abc import Collection
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, GraphModule

from ..lowering.aliases import STRIDED, axes_by_stride
from ..lowering.inputs import home_device, is_plain, is_reachable
from ..lowering.sections import needs_sections
from ..lowering.symbols import is_number
from ..nodes import CUSTOM_BACKWARD, Node, called_name, is_tangent, traced
from ..private import depends_on_data, hint

aten = torch.ops.aten

_MIN_BYTES = 1 << 20
# Where autograd joins gradients, so that a missing one counts as zeros. A custom Function does so too.
_JOINS = ("add", "cat", "stack", "slice_scatter", "select_scatter", "index_put", "index_add")

# Positions among a backward graph's inputs.
Missing = tuple[int, ...]


class Parts(tuple[Any, ...]):
    """Stands for a missing gradient of a subclass. It has an item for each of the graph's inputs."""


class Pruned(NamedTuple):
    """A backward graph without what follows only from the missing gradients."""

    module: GraphModule
    unread: list[int]  # among its inputs
    # Its outputs that follow from a gradient that is present, and those that follow only from missing ones.
    reached: frozenset[int]
    unreached: frozenset[int]


def has_gradient(part: Any) -> bool:
    """Tells the data of a subclass from its other parts, such as offsets."""
    return isinstance(part, torch.Tensor) and (part.is_floating_point() or part.is_complex())


def _is_gradient(node: Node) -> bool:
    """A token, which orders effects, comes in as a gradient does."""
    return is_tangent(node) and "token" not in node.name


class Tangents:
    """The gradients that a backward graph takes. A missing one arrives as its `torch.Size`."""

    def __init__(self, graph: Graph) -> None:
        inputs, device = graph.find_nodes(op="placeholder"), home_device(graph)
        # A subclass's gradient comes with all its parts, of which only the data can be missing.
        self.places = [k for k, node in enumerate(inputs) if _is_gradient(node)]
        self.metas = {k: traced(inputs[k]) for k in self.places if has_gradient(traced(inputs[k]))}
        self._first = min(self.places, default=len(inputs))
        # A language model returns its logits beside its loss, and their zeros would be the largest tensor.
        self._repeats_one_zero = (
            all(is_plain(x) and x.is_floating_point() and x.device == device for x in self.metas.values())
            and any(math.prod(map(hint, x.shape)) * x.itemsize >= _MIN_BYTES for x in self.metas.values())
            and not any(graph.find_nodes(op="call_function", target=target) for target in STRIDED)
            and not needs_sections(graph)
        )

    def fill(self, inputs: list[Any]) -> Missing:
        """Puts zeros in the place of each that is missing, and gives those places."""
        given = inputs[self._first :]
        if Parts in map(type, given):
            inputs[self._first :] = [x for item in given for x in (item if type(item) is Parts else [item])]
        missing = tuple([k for k in self.metas if type(inputs[k]) is torch.Size])
        for k in missing:
            meta = self.metas[k]
            kind = {"dtype": meta.dtype, "device": meta.device}
            if self._repeats_one_zero:
                inputs[k] = torch.zeros((), **kind).expand(inputs[k])
            else:
                inputs[k] = torch.empty_permuted(inputs[k], axes_by_stride(meta), **kind).zero_()
        return missing


def prune(module: GraphModule, missing: Missing, kept: Collection[int], *, portable: bool) -> Pruned | None:
    """Gives None if zeros do as well. The outputs `kept` stay, and a `portable` graph suits any backend."""
    graph = Graph()
    returned: Any = graph.graph_copy(module.graph, {})
    reached, unreached = _reach(graph, missing)
    meets_data = any(x not in unreached and _is_data(x) for node in unreached for x in node.all_input_nodes)
    # What a custom Function makes of zeros need not be zero.
    meets_custom = any(CUSTOM_BACKWARD in x.meta for x in unreached)
    if not (meets_data or meets_custom) and unreached.isdisjoint(returned):
        return None
    device = home_device(graph)
    joins = [x for x in graph.nodes if called_name(x) in _JOINS or CUSTOM_BACKWARD in x.meta]
    for join in filter(reached.__contains__, joins):
        for node in unreached.intersection(join.all_input_nodes):
            if is_reachable(traced(node)) and has_gradient(traced(node)):
                _replace_by_zeros(join, node, by_sizes=not portable and traced(node).device == device)
    graph.output([None if x in unreached and k not in kept else x for k, x in enumerate(returned)])
    result = GraphModule(module, graph)
    graph.eliminate_dead_code()
    unread = [k for k, node in enumerate(graph.find_nodes(op="placeholder")) if not node.users]
    ends = (frozenset(k for k, x in enumerate(returned) if x in side) for side in (reached, unreached))
    return Pruned(result, unread, *ends)


def _replace_by_zeros(user: Node, node: Node, *, by_sizes: bool) -> None:
    """Only our own translation takes symbolic sizes as arguments. It then need not compute the node."""
    meta = traced(node)
    with user.graph.inserting_before(user):
        zeros = user.graph.call_function(aten.zeros_like.default, (node,))
    if by_sizes and not depends_on_data(meta):
        zeros.target, zeros.args = aten.zeros.default, (list(meta.shape),)
        zeros.kwargs = {"dtype": meta.dtype, "device": meta.device}
    zeros.meta["val"] = meta
    user.replace_input_with(node, zeros)


def _is_data(node: Node) -> bool:
    return not is_number(traced(node))


def _reach(graph: Graph, missing: Missing) -> tuple[set[Node], set[Node]]:
    """Gives the nodes that follow from a gradient that is present, and those that follow only from others."""
    inputs = graph.find_nodes(op="placeholder")
    running: set[str | None] = set()  # the custom Functions that get a gradient, and so run whole
    while True:
        unreached = {inputs[k] for k in missing}
        reached = {node for node in inputs if _is_gradient(node) and has_gradient(traced(node))} - unreached
        for node in filter(_is_data, graph.nodes):
            if not reached.isdisjoint(node.all_input_nodes):
                reached.add(node)
            elif not unreached.isdisjoint(node.all_input_nodes):
                (reached if node.meta.get(CUSTOM_BACKWARD) in running else unreached).add(node)
        found = {node.meta.get(CUSTOM_BACKWARD) for node in reached} - {None}
        if found == running:
            return reached, unreached
        running = found
