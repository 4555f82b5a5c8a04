"""Runs a backward graph without the gradients of the outputs that the loss does not use.

Eager mode never runs that part of the backward pass. Running it on zeros would give NaN for 0 * inf, give
zeros to a parameter that should get no gradient, and read tensors that the caller is free to change.
"""

import math
from typing import Any

import torch
from torch.fx import Graph, GraphModule

from ..lowering.aliases import STRIDED, axes_by_stride
from ..lowering.inputs import home_device, is_plain, is_reachable
from ..lowering.sections import needs_sections
from ..lowering.symbols import is_number
from ..nodes import Node, called_name, is_tangent, traced
from ..private import depends_on_data, hint

aten = torch.ops.aten

_MIN_BYTES = 1 << 20
# Where autograd joins gradients, so that a missing one counts as zeros. Elsewhere, as in a custom Function
# with several results, what follows from zeros need not be zero.
_JOINS = ("add", "cat", "stack", "slice_scatter", "select_scatter", "index_put", "index_add")

# Positions among a backward graph's inputs.
Missing = tuple[int, ...]


class Tangents:
    """The gradients that a backward graph takes. A missing one arrives as its `torch.Size`."""

    def __init__(self, graph: Graph) -> None:
        inputs, device = graph.find_nodes(op="placeholder"), home_device(graph)
        self.metas = {k: traced(node) for k, node in enumerate(inputs) if is_tangent(node)}
        # A language model returns its logits beside its loss, and their zeros would be the largest tensor.
        self._repeats_one_zero = (
            all(is_plain(x) and x.is_floating_point() and x.device == device for x in self.metas.values())
            and any(math.prod(map(hint, x.shape)) * x.itemsize >= _MIN_BYTES for x in self.metas.values())
            and not any(graph.find_nodes(op="call_function", target=target) for target in STRIDED)
            and not needs_sections(graph)
        )

    def fill(self, inputs: list[Any]) -> Missing:
        """Puts zeros in the place of each that is missing, and gives those places."""
        missing = tuple([k for k in self.metas if type(inputs[k]) is torch.Size])
        for k in missing:
            meta = self.metas[k]
            kind = {"dtype": meta.dtype, "device": meta.device}
            if self._repeats_one_zero:
                inputs[k] = torch.zeros((), **kind).expand(inputs[k])
            else:
                inputs[k] = torch.empty_permuted(inputs[k], axes_by_stride(meta), **kind).zero_()
        return missing


def pruned(module: GraphModule, missing: Missing) -> GraphModule | None:
    """Gives a copy without what follows only from the missing gradients, or None if zeros do as well."""
    graph = Graph()
    returned: Any = graph.graph_copy(module.graph, {})
    unreached = _unreached(graph, missing)
    meets_data = any(x not in unreached and _is_data(x) for node in unreached for x in node.all_input_nodes)
    if not meets_data and unreached.isdisjoint(returned):
        return None
    device = home_device(graph)
    for join in [x for x in graph.nodes if x not in unreached and called_name(x) in _JOINS]:
        for node in unreached.intersection(join.all_input_nodes):
            meta = traced(node)
            is_gradient = is_reachable(meta) and (meta.is_floating_point() or meta.is_complex())
            if is_gradient and meta.device == device and not depends_on_data(meta):
                with graph.inserting_before(join):
                    zeros = graph.call_function(
                        aten.zeros.default, (list(meta.shape),), {"dtype": meta.dtype, "device": device}
                    )
                zeros.meta["val"] = meta
                join.replace_input_with(node, zeros)
    graph.output([None if x in unreached else x for x in returned])
    result = GraphModule(module, graph)
    graph.eliminate_dead_code()
    return result


def _is_data(node: Node) -> bool:
    return not is_number(traced(node))


def _unreached(graph: Graph, missing: Missing) -> set[Node]:
    """Gives the nodes that follow from a missing gradient, and from no other."""
    inputs = graph.find_nodes(op="placeholder")
    unreached = {inputs[k] for k in missing}
    reached = set(filter(is_tangent, inputs)) - unreached
    for node in filter(_is_data, graph.nodes):
        if not reached.isdisjoint(node.all_input_nodes):
            reached.add(node)
        elif not unreached.isdisjoint(node.all_input_nodes):
            unreached.add(node)
    return unreached
