"""Has Inductor compile `flex_attention` and its gradient. PyTorch's own formula holds every score."""

import math
import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import Graph

from ..lowering.subgraphs import extract, symbol_sources
from ..nodes import Node, called_name, is_higher_order, traced
from ..private import higher_order, hint
from ..sources import line_of, warn

_KERNEL_DEVICE = "cuda"
_PREFIX = "inductor_"


def is_flex_attention(node: Node) -> bool:
    """Tells the operator, or its gradient."""
    return is_higher_order(node, "flex_attention", "flex_attention_backward")


def is_inductor_kernel(target: Any) -> bool:
    """Tells the functions that `hand_to_inductor` puts in a graph, also once they have been loaded."""
    return type(getattr(target, "__wrapped__", None)).__name__ == "AOTCompiledArtifact"


def hand_to_inductor(graph: Graph, autotune: bool) -> None:
    """Replaces each such node by a call of Inductor's kernels, or warns why it cannot."""
    for node in list(filter(is_flex_attention, graph.nodes)):
        if traced(node.args[0]).device.type != _KERNEL_DEVICE or not higher_order.has_triton():
            _warn(node, "its kernel needs a GPU and Triton")
            continue
        nodes = sorted(_with_items(node))
        module, operands, results = extract(nodes, symbol_sources(graph))
        examples = [x.detach() if torch.is_tensor(x) else x for x in map(traced, operands)]
        try:
            kernels = higher_order.compile_with_inductor(module, examples, autotune)
        except Exception as error:  # for a type or a size that the kernel lacks
            _warn(node, f"Inductor could not compile it ({str(error).strip().splitlines()[0]})")
            continue
        with graph.inserting_before(node):
            call = graph.call_function(_named(kernels, _PREFIX + called_name(node)), tuple(operands))
        call.meta = node.meta | {"val": [traced(x) for x in results]}
        for position, result in enumerate(results):
            result.args = (call, position)
        for old in reversed([x for x in nodes if x not in results]):
            graph.erase_node(old)
    graph.eliminate_dead_code(lambda node: node.op != "get_attr")


def _with_items(node: Node) -> Iterator[Node]:
    yield node
    for user in node.users:
        if user.target is operator.getitem:
            yield from _with_items(user)


def _named(kernels: Any, name: str) -> Any:
    def call(*operands: Any) -> Any:
        return kernels(*operands)

    call.__name__, call.__wrapped__ = name, kernels  # type: ignore[attr-defined]
    return call


def _warn(node: Node, reason: str) -> None:
    if called_name(node) == "flex_attention":
        query, key = map(traced, node.args[:2])
        size = math.prod(map(hint, (*query.shape[:-1], key.shape[-2]))) * max(query.itemsize, 4)
        amount = f"{size / 1e9:.1f} GB" if size >= 1e8 else f"{size / 1e6:.2g} MB"
        warn(
            f"flex_attention runs unfused and holds all its scores, {amount} or more, as {reason}.",
            line_of(node),
        )
