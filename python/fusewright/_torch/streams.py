"""Runs a graph that uses streams or events as a sequence of sections.

Fusion reorders work and AOTAutograd defers updates, so neither may cross an operation that orders streams.
Each section between two of those is compiled alone, and runs on the stream that the program chose.
"""

import contextlib
import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node, map_arg
from torch.fx.node import map_aggregate

from .nodes import attribute, example
from .private import graphs_in
from .private.dynamo_streams import (
    chosen_stream,
    is_handle,
    on_stream,
    orders_streams,
    sets_context,
    with_cuda_streams,
)

Compiler = Callable[[GraphModule], Callable[..., Any]]


def uses_streams(module: GraphModule) -> bool:
    """Tells one of Dynamo's graphs that chooses a stream or orders streams, perhaps in a nested graph."""
    nodes = (node for graph in graphs_in(module) for node in graph.nodes)
    return any(orders_streams(node) or chosen_stream(node) is not None for node in nodes)


def in_sections(module: GraphModule, compiler: Compiler) -> Callable[..., Any]:
    """Gives a function that stands for the module."""
    graph = module.graph
    placeholders, returned = list(graph.find_nodes(op="placeholder")), graph.output_node().args[0]
    nodes = [node for node in graph.nodes if node.op not in ("placeholder", "get_attr", "output")]
    runs = itertools.groupby(nodes, lambda node: (_is_fusable(node), chosen_stream(node)))
    sections = [
        _section(module, list(run), stream, compiler if fuses else None) for (fuses, stream), run in runs
    ]
    constants = {node: attribute(node) for node in graph.find_nodes(op="get_attr")}

    @with_cuda_streams()
    def run(*inputs: Any) -> Any:
        # All that crosses a section's end lives until the call's end, since another stream may be using it.
        values = constants | dict(zip(placeholders, inputs, strict=True))
        for function, operands, results, stream in sections:
            with contextlib.nullcontext() if stream is None else on_stream(stream):
                values.update(zip(results, function(*[values[node] for node in operands]), strict=True))
        return map_arg(returned, values.__getitem__)

    return run


def _is_fusable(node: Node) -> bool:
    bodies = (attribute(source) for source in node.all_input_nodes if source.op == "get_attr")
    has_streams_inside = any(isinstance(body, GraphModule) and uses_streams(body) for body in bodies)
    return not (orders_streams(node) or is_handle(node) or sets_context(node) or has_streams_inside)


def _section(module: GraphModule, nodes: list[Node], stream: int | None, compiler: Compiler | None) -> Any:
    """Gives the function for these nodes, its operands, its results, and the stream to run it on."""
    inside = set(nodes)
    sources = dict.fromkeys(x for node in nodes for x in node.all_input_nodes if x not in inside)
    operands = [node for node in sources if node.op != "get_attr"]
    results = [node for node in nodes if not inside.issuperset(node.users)]
    graph = Graph()
    copies = {node: graph.placeholder(node.name) for node in operands}
    for node in (*(x for x in sources if x.op == "get_attr"), *nodes):
        copies[node] = graph.node_copy(node, copies.__getitem__)
        copies[node].meta = {}  # it names the stream, which will be the current one
    graph.output(tuple(copies[node] for node in results))
    section = GraphModule(module, graph)
    traced: list[Any] = []
    map_aggregate([example(node) for node in (*operands, *nodes)], traced.append)
    is_on_gpu = any(torch.is_tensor(x) and x.is_cuda for x in traced)
    return compiler(section) if compiler else section, operands, results, stream if is_on_gpu else None
