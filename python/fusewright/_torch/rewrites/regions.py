"""Puts the body of each `nested_compile_region` in the place of its call.

Equal regions are traced once, and equal kernels are planned and compiled once. With the boundaries gone,
kernels fuse across them, and the partitioner sees the whole model.
"""

import re
from typing import Any

import torch
from torch.fx import Graph, GraphModule, map_arg

from ..nodes import Node, attribute, called_name, example, is_higher_order, traced
from ..private import depends_on_data, graphs_in, was_written
from .editing import INHERITED, Editor

_REGION = "invoke_subgraph"
_LINEAR_ALGEBRA = re.compile(r"linalg_(?!vector_norm|norm|cross)|inverse|cholesky")


def inline_before_tracing(module: GraphModule) -> None:
    """Has AOTAutograd trace through those regions of one of Dynamo's graphs that it cannot trace alone."""
    for graph in graphs_in(module):
        regions = [node for node in graph.nodes if is_higher_order(node, _REGION)]
        for node in regions:
            if graph is not module.graph or not _stands_alone(node):
                with graph.inserting_before(node):
                    call = graph.call_module(node.args[0].target, node.args[2:])
                node.replace_all_uses_with(call, propagate_meta=True)
                graph.erase_node(node)
        if regions:
            graph.owning_module.recompile()  # type: ignore[union-attr, unused-ignore]


def _stands_alone(region: Node) -> bool:
    """A region saves all its operands, so autograd would refuse an update that eager mode allows.

    All its calls would also share each size that depends on data, and the tags of each checkpoint in it. And
    it would lose the checks of an operator whose result is unused.
    """
    body = attribute(region.args[0]).graph
    if any(map(was_written, region.all_input_nodes)):
        return False
    if _has_unused_check(body):
        return False
    return not any(is_higher_order(node) or depends_on_data(example(node)) for node in body.nodes)


def _has_unused_check(body: Graph) -> bool:
    """Tells linear algebra, which checks its own status, or an unused operator that takes integers."""
    used = {body.output_node()}
    for node in reversed(body.nodes):
        if not used.isdisjoint(node.users):
            used.add(node)
    operands = (example(x) for node in body.nodes if node not in used for x in node.all_input_nodes)
    takes_integers = any(getattr(x, "dtype", None) in (torch.int32, torch.int64) for x in operands)
    return takes_integers or any(_LINEAR_ALGEBRA.match(called_name(node)) for node in body.nodes)


def inline(graph: Graph) -> None:
    """Inlines the regions of an ATen graph."""
    regions = [node for node in graph.nodes if is_higher_order(node, _REGION)]
    for region in regions:
        _inline(region, attribute(region.args[0]))
    if regions:
        graph.eliminate_dead_code()


def _inline(region: Node, body: GraphModule) -> None:
    graph, make = region.graph, Editor(region)
    inputs = zip(body.graph.find_nodes(op="placeholder"), region.args[2:], strict=True)
    copies = {inner: make.laid_out(outer, traced(inner)) for inner, outer in inputs}
    own = {key: region.meta[key] for key in INHERITED if key in region.meta and key != "stack_trace"}
    for node in body.graph.nodes:
        if node.op in ("placeholder", "output"):
            continue
        with graph.inserting_before(region):
            copies[node] = copy = graph.node_copy(node, copies.__getitem__)
        copy.meta = {key: x for key, x in node.meta.items() if key != "partitioner_tag"} | own
        if node.op == "get_attr":
            copy.target = f"{region.args[0].target}.{node.target}"
    results: Any = map_arg(body.graph.output_node().args[0], copies.__getitem__)
    for item in list(region.users):
        item.replace_all_uses_with(make.laid_out(results[item.args[1]], traced(item)))
        graph.erase_node(item)
    graph.erase_node(region)
