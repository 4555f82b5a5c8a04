"""Turns scatters through a permutation into gathers through its inverse, which fuse, and need no atomics.

A mixture of experts sorts its tokens' copies by expert. Putting them back, and each gradient of moving them,
is such a scatter.
"""

import operator
from typing import Any, NamedTuple

import torch
from torch.fx import Graph

from ..nodes import Node, traced
from ..private import hint, is_known
from .editing import RESHAPES, Editor, are_equal, is_static, nodes_of, steps_to, writes_midway

aten = torch.ops.aten

_SORTS = (aten.sort.default, aten.sort.stable)
_PUTS = (aten.index_put.default, aten._unsafe_index_put.default)
_BY_ROW = (aten.index_copy.default, aten.index_add.default)
_BY_ELEMENT = (aten.scatter.src, aten.scatter_add.default)
# Finding an inverse is a scatter too, and pays only for rows of this many elements.
_MIN_ROW = 16


class _Scatter(NamedTuple):
    """Moves row i of `rows`, along the axis, to row `index[i]` of the base."""

    base: Node
    axis: int
    index: Node
    rows: Node
    adds: bool


def _as_scatter(node: Node) -> _Scatter | None:
    if node.kwargs or node.target not in (*_PUTS, *_BY_ROW, *_BY_ELEMENT):
        return None
    if node.target in _PUTS:
        base, (*skipped, index), rows, *rest = node.args
        if any(skipped) or index is None:
            return None
        axis, adds = len(skipped), bool(rest and rest[0])
    else:
        base, axis, index, rows = node.args
        adds = node.target in (aten.index_add.default, aten.scatter_add.default)
    whole, given, moved = traced(base), traced(index), traced(rows)
    if not 0 < whole.ndim == moved.ndim or moved.dtype != whole.dtype:
        return None
    axis %= whole.ndim
    if node.target in _BY_ELEMENT:
        repeats = all(is_known(given.stride(k) == 0) for k in range(given.ndim) if k != axis)
        if not repeats or not are_equal(given.shape, moved.shape):
            return None
        index = steps_to(index, aten.expand.default, aten.unsqueeze.default, *RESHAPES)[0]
        if not are_equal(traced(index).stride(), [given.stride(axis)]):
            return None
    sizes = [*whole.shape[:axis], *traced(index).shape, *whole.shape[axis + 1 :]]
    return _Scatter(base, axis, index, rows, adds) if are_equal(sizes, moved.shape) else None


def _is_sort_order(node: Node) -> bool:
    return node.target is operator.getitem and node.args[0].target in _SORTS and node.args[1] == 1


def _inverted(node: Node) -> Node | None:
    """Gives the permutation of which this node is the inverse."""
    if _is_sort_order(node):
        source = node.args[0].args[0]
        is_descending = node.args[0].kwargs.get("descending") or any(node.args[0].args[2:])
        return source if not is_descending and _is_permutation(source) else None
    scatter = _as_scatter(node)
    if scatter is None or scatter.adds or scatter.rows.target is not aten.arange.default:
        return None
    is_whole = (
        are_equal(traced(node).shape, traced(scatter.index).shape) and traced(node).dtype == torch.int64
    )
    return scatter.index if is_whole and _is_permutation(scatter.index) else None


def _is_permutation(node: Node) -> bool:
    is_order = _is_sort_order(node) or node.target is aten.randperm.default
    return ((is_order and traced(node).dtype == torch.int64) or bool(_inverted(node))) and traced(
        node
    ).ndim == 1


def _permutation_behind(index: Node) -> tuple[Node, int] | None:
    """Gives p and k from `p // k`, which names each row k times."""
    is_division = index.target is aten.floor_divide.default or (
        index.target is aten.div.Tensor_mode and index.kwargs.get("rounding_mode") is not None
    )
    source, copies = index.args[:2] if is_division else (index, 1)
    is_fit = type(copies) is int and copies > 0 and isinstance(source, torch.fx.Node)
    return (source, copies) if is_fit and _is_permutation(source) else None


def _inverse(make: Editor, permutation: Node) -> Node:
    order = traced(permutation)
    count: Any = len(order) if is_static(*order.shape) else make(aten.sym_size.int, permutation, 0)
    places = make(aten.arange.default, count, dtype=torch.int64, device=order.device)
    return make(aten.index_put.default, make(aten.empty_like.default, places), [permutation], places)


def gather_through_inverses(graph: Graph) -> None:
    """Rewrites each scatter of floats that reaches every row equally often, as its index is a sort's."""
    nodes = list(nodes_of(graph, *_PUTS, *_BY_ROW, *_BY_ELEMENT))
    if not nodes or writes_midway(graph):
        return
    inverses: dict[Node, Node] = {}
    for node in nodes:
        scatter, result = _as_scatter(node), traced(node)
        found = _permutation_behind(scatter.index) if scatter and result.is_floating_point() else None
        if scatter is None or found is None or result.itemsize == 1:
            continue
        (permutation, copies), axis, count = found, scatter.axis, traced(scatter.index).shape[0]
        if not is_known(result.shape[axis] * copies == count) or (copies > 1 and not scatter.adds):
            continue
        make = Editor(node)
        inverse = inverses.get(permutation) or _inverted(permutation) or _earlier_inverse(permutation, node)
        if inverse is None and hint(traced(scatter.rows).numel()) < _MIN_ROW * hint(count):
            continue
        inverses[permutation] = inverse = inverse or _inverse(make, permutation)
        if not scatter.adds:
            make.replace(node, make(aten.index_select.default, scatter.rows, axis, inverse))
            continue
        wide = torch.promote_types(result.dtype, torch.float32)
        places = make(aten.view.default, inverse, [-1, copies]) if copies > 1 else inverse
        rows = make(aten.index.Tensor, scatter.rows, [*[None] * axis, places])
        rows = make(aten.sum.dim_IntList, rows, [axis + 1], dtype=wide) if copies > 1 else rows
        make.replace(node, make.cast(make(aten.add.Tensor, scatter.base, rows), result.dtype))


def _earlier_inverse(permutation: Node, node: Node) -> Node | None:
    return next((user for user in permutation.users if user < node and _inverted(user) is permutation), None)
