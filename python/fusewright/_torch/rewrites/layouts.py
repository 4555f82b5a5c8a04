"""Hands convolutions and attention the layouts that they work best in.

A copy into another layout is only a value, so kernels read and write the new layouts directly. The traced
ones remain where an output or another call needs them.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Graph

from ..lowering import aliases
from ..lowering.registry import TRANSLATIONS
from ..nodes import Node, traced
from ..private import hint, is_known, wrapped_operator
from ..private.joint_graph import EFFICIENT_ATTENTION
from .editing import (
    HALVES,
    RESHAPES,
    TRANSPOSES,
    Editor,
    are_equal,
    has_tensor_cores,
    lies_in_order,
    nodes_of,
    steps_to,
)

aten = torch.ops.aten

# Each lists the axes from the outermost in memory to the innermost.
_CHANNELS_LAST = (0, 2, 3, 1)
_HEADS_INSIDE = (0, 2, 1, 3)
_CUDNN: Any = torch.backends.cudnn
_VECTOR = 8
_MIN_ELEMENTS = 1 << 16
_ATTENTION = (
    aten._scaled_dot_product_cudnn_attention.default,
    aten._scaled_dot_product_flash_attention.default,
)
# These take the result's gradient, then the query, the key and the value, then the result.
_ATTENTION_BACKWARD = (
    aten._scaled_dot_product_cudnn_attention_backward.default,
    aten._scaled_dot_product_flash_attention_backward.default,
)


def convolve_channels_last(graph: Graph) -> None:
    """Tensor cores take channels-last, so cuDNN would transpose every operand and every result."""
    copies = _Copies()
    for node in nodes_of(graph, aten.convolution.default, aten.convolution_backward.default):
        count = 2 if node.target is aten.convolution.default else 3
        x, weight = map(traced, node.args[count - 2 : count])
        groups = node.args[8 if count == 2 else 9]
        uses_tf32 = x.dtype == torch.float32 and _CUDNN.conv.fp32_precision == "tf32"
        if x.ndim != 4 or groups != 1 or not (has_tensor_cores(x) and (x.dtype in HALVES or uses_tf32)):
            continue
        if math.prod(map(hint, x.shape)) >= _MIN_ELEMENTS and all(
            hint(n) % _VECTOR == 0 for n in weight.shape[:2]
        ):
            _call_with(node, [copies.ordered(node, operand, _CHANNELS_LAST) for operand in node.args[:count]])


def attend_in_place(graph: Graph) -> None:
    """Attention reads any strides. Its result lies as the query, and the next product wants heads inside."""
    copies = _Copies()
    for node in nodes_of(graph, *_ATTENTION, *_ATTENTION_BACKWARD):
        first = 0 if node.target in _ATTENTION else 1
        query, *others = (_uncopied(operand) for operand in node.args[first : first + 3])
        if math.prod(map(hint, traced(query).shape)) < _MIN_ELEMENTS:
            continue
        if query.target in TRANSLATIONS and aliases.base_of(query) is None:
            query = copies.ordered(node, query, _HEADS_INSIDE)
        if first == 0:
            _call_with(node, [query, *others])
        elif [query, *others, result := _uncopied(node.args[4])] != list(node.args[1:5]):
            grad = copies.ordered(node, node.args[0], aliases.axes_by_stride(traced(result)))
            _call_with(node, [grad, query, *others, result])


def attend_to_columns(graph: Graph) -> None:
    """Attention reads its heads straight from some columns of a wider matrix, as a merged product is."""
    if aliases.is_joint(graph):  # the backward pass would still read the copies
        return
    for node in nodes_of(graph, *_ATTENTION, EFFICIENT_ATTENTION):
        _call_with(node, [_in_columns(node, operand) for operand in node.args[:3]])


def _in_columns(user: Node, heads: Node) -> Node:
    split, *turns = steps_to(heads, *TRANSPOSES)
    source = steps_to(split, *RESHAPES)[0]
    if split is source or traced(source).ndim != 2 or (matrix := _uncopied(source)) is source:
        return heads
    if not is_known(math.prod(traced(split).shape[-2:]) == traced(matrix).shape[1]):
        return heads
    make = Editor(user)
    return make.repeat(turns, make(aten.view.default, matrix, split.args[1]))


def merge_copies(graph: Graph) -> None:
    """A copy of a transposed copy reads the first one's source, and goes if that lies as it should."""
    merged = False
    for node in nodes_of(graph, aten.clone.default):
        source, *turns = steps_to(node.args[0], *TRANSPOSES)
        # A copy that names no layout is one of ours, which only keeps the traced one.
        if node.kwargs and _copied(source) is not source:
            node.update_arg(0, Editor(node).repeat(turns, _copied(source)))
            merged = True
    if merged:
        aliases.drop_needless_copies(graph)


def _lies_in_input(node: Node) -> bool:
    return aliases.is_given(node) if (base := aliases.base_of(node)) is None else _lies_in_input(base)


def _copied(node: Node) -> Node:
    """Looks behind a copy, unless it is of an input, which may change before the backward pass."""
    is_copy = node.target is aten.clone.default and not _lies_in_input(node.args[0])
    return node.args[0] if is_copy else node


def _uncopied(node: Node) -> Node:
    """Looks behind a copy of rows that are contiguous and aligned already."""
    source = _copied(node)
    *outer, inner = traced(source).stride()
    numbers = [*outer, traced(source).storage_offset()]
    is_fit = is_known(inner == 1) and all(is_known(n % _VECTOR == 0) for n in numbers)
    return source if is_fit and not any(is_known(step == 0) for step in outer) else node


class _Copies:
    """Makes each copy once, for both passes."""

    def __init__(self) -> None:
        self._made: dict[tuple[Node, tuple[int, ...]], Node] = {}

    def ordered(self, user: Node, node: Node, order: Sequence[int]) -> Node:
        if lies_in_order(traced(_copied(node)), order):
            return _copied(node)
        if lies_in_order(traced(node), order):
            return node
        key = (node, tuple(order))
        if key not in self._made:
            make = Editor(user)
            dense = make.contiguous(make(aten.permute.default, node, list(order)))
            self._made[key] = copy = make(
                aten.permute.default, dense, [order.index(k) for k in range(len(order))]
            )
            _read_from_copy(make, node, copy)
        return self._made[key]


def _read_from_copy(make: Editor, node: Node, copy: Node) -> None:
    """Has later kernels read the copy, so that only one of the two is stored or saved."""
    readers = [x for x in node.users if copy < x and x.target in TRANSLATIONS and aliases.base_of(x) is None]
    if readers and not _lies_in_input(node):
        back = make(aten.clone.default, copy)
        back.meta["val"] = traced(node)
        for reader in readers:
            reader.replace_input_with(node, back)


def _call_with(node: Node, leading: list[Node]) -> None:
    """Replaces a call by one whose first operands lie differently, as then its results may."""
    if leading == list(node.args[: len(leading)]):
        return
    make = Editor(node)
    call = make(node.target, *leading, *node.args[len(leading) :], **node.kwargs)
    if isinstance(traced(node), torch.Tensor):
        make.replace(node, call)
        return
    for item in list(node.users):
        old: Any = traced(item)
        new = make.item(call, item.args[1])
        is_image = isinstance(old, torch.Tensor) and old.ndim == 4
        if is_image and not are_equal(old.stride(), traced(new).stride()):
            make.replace(item, new)
        else:
            new.meta["val"] = old
            item.replace_all_uses_with(new)
        node.graph.erase_node(item)
    node.graph.erase_node(node)  # one that draws random numbers would not count as dead


def honour_contiguity_tags(graph: Graph) -> None:
    """Gives row-major operands to each custom operator that asks for them by its tag."""
    for node in list(graph.nodes):
        if torch.Tag.needs_contiguous_strides not in getattr(wrapped_operator(node), "tags", ()):
            continue
        written = (*node.kwargs.get("_all_bases", ()), *aliases.written_nodes(node))
        for operand in node.all_input_nodes:
            if isinstance(traced(operand), torch.Tensor) and operand not in written:
                node.replace_input_with(operand, Editor(node).contiguous(operand))
