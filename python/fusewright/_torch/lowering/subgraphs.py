"""Copies some nodes of an ATen graph into a module of their own."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, GraphModule

from ..nodes import Node, attribute, traced
from ..private import expression_of, is_ragged_size, symbols_in
from .symbols import SYMBOLIC


class Subgraph(NamedTuple):
    """A module, and the nodes of the whole graph that its inputs and outputs stand for."""

    module: GraphModule
    operands: list[Node]
    results: list[Node]


def symbol_sources(graph: Graph) -> dict[Any, Node]:
    """Maps each symbol to the first node that is that number or, failing one, that has it as a size."""
    numbers: dict[Any, Node] = {}
    tensors: dict[Any, Node] = {}
    for node in graph.nodes:
        value = traced(node)
        is_tensor = isinstance(value, torch.Tensor)
        for number in value.shape if is_tensor else [value]:
            if isinstance(number, SYMBOLIC) and not is_ragged_size(number):
                (tensors if is_tensor else numbers).setdefault(expression_of(number), node)
    return tensors | {
        x: node for x, node in numbers.items() if x not in tensors or _is_early(node, tensors[x])
    }


def _is_early(number: Node, tensor: Node) -> bool:
    """Tells a number that exists whenever the tensor does."""
    return bool(number < tensor) or number.op == "placeholder"


def extract(nodes: Sequence[Node], sources: dict[Any, Node]) -> Subgraph:
    """The operands include the `symbol_sources` of each symbol that the nodes' layouts need."""
    inside, first = set(nodes), min(nodes)
    outer = dict.fromkeys(x for node in nodes for x in node.all_input_nodes if x not in inside)
    symbols = symbols_in([traced(node) for node in (*outer, *nodes)])
    outer |= dict.fromkeys(sources[x] for x in symbols if x in sources and sources[x] < first)
    operands = [node for node in outer if node.op != "get_attr"]
    constants = [node for node in outer if node.op == "get_attr"]
    results = [node for node in nodes if not inside.issuperset(node.users)]
    graph, copies = Graph(), {}
    for node in operands:
        copies[node] = graph.placeholder(node.name)
        copies[node].meta["val"] = traced(node)
    for node in (*constants, *nodes):
        copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output([copies[node] for node in results])
    return Subgraph(
        GraphModule({node.target: attribute(node) for node in constants}, graph), operands, results
    )
