"""Rewrites of matrix products that are so small that the device waits for the host's call of cuBLAS."""

import math

import torch
from torch.fx import Graph

from ..lowering import aliases
from ..nodes import Node, traced
from ..private import hint, is_known
from .editing import (
    HALVES,
    RESHAPES,
    TRANSPOSES,
    Editor,
    has_tensor_cores,
    is_column_major,
    is_static,
    nodes_of,
    steps_to,
    writes_midway,
)

aten = torch.ops.aten

_VECTOR_BYTES = 16
# Copying a weight of this size takes the device about as long as starting and ending a product.
_MAX_WEIGHT_BYTES = 4 << 20
_MAX_RESULT_ELEMENTS = 1 << 19
# A kernel that joins the weights chooses among them for each vector.
_MAX_MERGED = 4
# Thinner products are generated (scheduler/passes/products.cpp), and share a launch without a copy.
_MAX_GENERATED_ROWS = 16
_COPIES = (aten._to_copy.default, aten.clone.default)


def merge_products(graph: Graph) -> None:
    """Makes one product of those that share their left operand, such as a query's, a key's and a value's.

    Each call joins the weights anew, so none goes stale. Training would also have to save the joined ones.
    """
    if aliases.is_joint(graph) or writes_midway(graph):
        return
    groups: dict[object, list[Node]] = {}
    for node in filter(_can_merge, nodes_of(graph, aten.mm.default, aten.addmm.default)):
        left, right = node.args[-2:]
        groups.setdefault((node.target, _recipe(left), is_column_major(traced(right))), []).append(node)
    for group in groups.values():
        for start in range(0, len(group) - 1, _MAX_MERGED):
            _merge(group[start : start + _MAX_MERGED])


def _can_merge(node: Node) -> bool:
    *bias, _, weight = node.args
    result, (depth, width) = traced(node), traced(weight).shape
    if node.kwargs or not has_tensor_cores(result) or not is_static(depth, width):
        return False
    if any(traced(x).ndim != 1 or not is_known(traced(x).shape[0] == width) for x in bias):
        return False
    return (
        not (result.dtype in HALVES and is_known(result.shape[0] <= _MAX_GENERATED_ROWS))
        and 0 < depth * width * result.itemsize <= _MAX_WEIGHT_BYTES
        and width * result.itemsize % _VECTOR_BYTES == 0
        and math.prod(map(hint, result.shape)) <= _MAX_RESULT_ELEMENTS
        and all(aliases.is_given(steps_to(x, *TRANSPOSES, *_COPIES)[0]) for x in (*bias, weight))
    )


def _recipe(node: Node) -> tuple[object, ...]:
    """Gives what is equal for equal values. Each layer reshapes and casts its operand for itself."""
    source, *steps = steps_to(node, *RESHAPES, *_COPIES)
    return source, *((str(x.shape), x.dtype, x.device) for x in map(traced, steps))


def _merge(products: list[Node]) -> None:
    first = products[0]
    for node in products[1:]:
        *bias, _, weight = node.args
        for step in (step for x in (*bias, weight) for step in steps_to(x, *TRANSPOSES, *_COPIES)):
            if first < step:
                first.prepend(step)
    make, weights = Editor(first), [node.args[-1] for node in products]
    if is_column_major(traced(weights[0])):
        joined = make(aten.t.default, make(aten.cat.default, [make(aten.t.default, x) for x in weights]))
    else:
        joined = make(aten.cat.default, weights, 1)
    bias = [make(aten.cat.default, [node.args[0] for node in products])] if len(first.args) == 3 else []
    whole, start = make(first.target, *bias, first.args[-2], joined), 0
    for node in products:
        end = start + traced(node).shape[1]
        make.replace(node, make(aten.slice.Tensor, whole, 1, start, end))
        start = end
