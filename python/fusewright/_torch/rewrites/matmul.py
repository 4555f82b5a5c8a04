"""Rewrites of matrix products."""

import math
from typing import Any

import torch
from torch.fx import Graph

from ..lowering import aliases
from ..lowering.registry import TRANSLATIONS
from ..nodes import Node, traced
from ..private import hint, is_known
from ..private.joint_graph import is_backward
from .editing import (
    HALVES,
    TRANSPOSES,
    Editor,
    has_tensor_cores,
    is_column_major,
    is_static,
    nodes_of,
    writes_midway,
)

aten = torch.ops.aten

_PRODUCTS = (aten.mm.default, aten.addmm.default, aten.bmm.default)
# The fast kernels of tensor cores need rows of whole vectors. Long rows may as well fill cache lines.
_VECTOR_BYTES, _LINE_BYTES, _LONG_ROW = 16, 128, 2048
# On an H200, unaligned products took 3 to 7 times as long. Twice their time pays for copies of this size.
_MIN_FLOPS_PER_COPIED_BYTE = 60
# What a launch takes, as bytes.
_LAUNCH_BYTES = 8 << 20
# A result of up to this size stays in L2, so writing it in float32 costs next to nothing.
_MAX_UNBIASED_ELEMENTS = 1 << 19
# Beyond this, the device takes about as long as the host's call.
_MAX_UNBIASED_FLOPS = 1 << 33


def pad_products(graph: Graph) -> None:
    """Pads with zeros each unaligned size along which an operand or the result is contiguous."""
    padder = _Padder()
    for node in nodes_of(graph, *_PRODUCTS):
        extra = _padding_of(node)
        if any(extra):
            padder.pad(node, *extra)
    padder.share_with_sums()


def _uses_tensor_cores(dtype: torch.dtype) -> bool:
    return dtype in HALVES or (dtype == torch.float32 and torch.backends.cuda.matmul.fp32_precision == "tf32")


def _padding_of(node: Node) -> tuple[int, int, int]:
    """Gives what to add to the rows, the summed axis and the columns."""
    left, right = map(traced, node.args[-2:])
    if not (has_tensor_cores(left) and _uses_tensor_cores(left.dtype)):
        return 0, 0, 0

    def extra(size: Any, matters: bool) -> int:
        if not (matters and is_static(size)) or size == 1 or size * left.itemsize % _VECTOR_BYTES == 0:
            return 0
        return int(-size % ((_LINE_BYTES if size >= _LONG_ROW else _VECTOR_BYTES) // left.itemsize))

    sizes = (*left.shape[-2:], right.shape[-1])
    matters = (is_column_major(left), not is_column_major(left) or is_column_major(right), True)
    rows, depth, columns = map(extra, sizes, matters)
    m, k, n = map(hint, sizes)
    copied = m * k * bool(rows or depth) + k * n * bool(depth or columns) + m * n * bool(rows or columns)
    batch = math.prod(map(hint, left.shape[:-2]))
    cost = (batch * copied * left.itemsize + _LAUNCH_BYTES) * _MIN_FLOPS_PER_COPIED_BYTE
    return (rows, depth, columns) if 2 * batch * m * k * n >= cost else (0, 0, 0)


def _transposed_source(node: Node) -> Node | None:
    if node.target not in TRANSPOSES:
        return None
    rank = traced(node).ndim
    if node.target is aten.transpose.int:
        swaps = {axis % rank for axis in node.args[1:]} == {rank - 2, rank - 1}
    elif node.target is aten.permute.default:
        swaps = [axis % rank for axis in node.args[1]] == [*range(rank - 2), rank - 1, rank - 2]
    else:
        swaps = True
    return node.args[0] if swaps else None


class _Padder:
    """Pads a matrix once for all the products that take it or its transpose, in either pass."""

    def __init__(self) -> None:
        self._padded: dict[tuple[Node, int, int], Node] = {}

    def pad(self, node: Node, rows: int, depth: int, columns: int) -> None:
        make, (*addend, left, right) = Editor(node), node.args
        operands = [self._addend(make, x, traced(node), rows, columns) for x in addend]
        operands += [self._matrix(make, left, rows, depth), self._matrix(make, right, depth, columns)]
        result = make(node.target, *operands, **node.kwargs)
        for axis, extra in ((-2, rows), (-1, columns)):
            if extra:
                result = make(aten.slice.Tensor, result, axis, 0, traced(node).shape[axis])
        make.replace(node, result)

    def share_with_sums(self) -> None:
        """A bias's gradient sums the padded matrix too, so that the kernel which writes that can do it."""
        for (matrix, rows, columns), padded in self._padded.items():
            if is_column_major(traced(matrix)):  # its transpose was padded
                continue
            for user in list(matrix.users):
                is_sum = user.target is aten.sum.dim_IntList and traced(matrix).ndim == 2
                if is_sum and not rows and columns and list(user.args[1] or ()) == [0] and padded < user:
                    make = Editor(user)
                    total = make(user.target, padded, *user.args[1:], **user.kwargs)
                    make.replace(user, make(aten.slice.Tensor, total, -1, 0, traced(user).shape[-1]))

    def _addend(self, make: Editor, addend: Node, result: torch.Tensor, rows: int, columns: int) -> Node:
        widths = []
        for axis, extra in list(enumerate((columns, rows)))[: traced(addend).ndim]:
            widths += [
                0,
                extra if is_known(traced(addend).shape[-1 - axis] == result.shape[-1 - axis]) else 0,
            ]
        return make(aten.constant_pad_nd.default, addend, widths) if any(widths) else addend

    def _matrix(self, make: Editor, matrix: Node, rows: int, columns: int) -> Node:
        if not (rows or columns):
            return matrix
        base, turned = matrix, False
        while (source := _transposed_source(base)) is not None:
            base, turned = source, not turned
        # The copy keeps the contiguous axis.
        is_turned_in_memory = is_column_major(traced(base))
        if turned != is_turned_in_memory:
            rows, columns = columns, rows
        key = (base, rows, columns)
        if key not in self._padded:
            upright = make(aten.transpose.int, base, -2, -1) if is_turned_in_memory else base
            self._padded[key] = make(aten.constant_pad_nd.default, upright, [0, columns, 0, rows])
        padded = self._padded[key]
        return make(aten.transpose.int, padded, -2, -1) if turned != is_turned_in_memory else padded


def unfuse_addends(graph: Graph) -> None:
    """Leaves a matrix addend to the kernel that reads the product. cuBLAS would copy it first."""
    for node in nodes_of(graph, aten.addmm.default):
        addend, left, right = node.args
        is_vector = traced(addend).ndim == 1 and not is_known(traced(addend).shape[0] == 1)
        # Rounding the product to 16 bits before the addend cancels it would lose digits.
        if is_vector or node.kwargs or traced(node).dtype in HALVES or not _feeds_only_kernels(node):
            continue
        make = Editor(node)
        make.replace(node, make(aten.add.Tensor, make(aten.mm.default, left, right), addend))


def unfuse_small_biases(graph: Graph) -> None:
    """cuBLAS adds a bias for nothing on the device, but such a call takes the host longer.

    The product is written in float32, so that the sum is still rounded once.
    """
    if writes_midway(graph):
        return
    for node in nodes_of(graph, aten.addmm.default):
        if node.kwargs or not (can_write_float32(traced(node)) and _is_bound_by_host(node)):
            continue
        # Float16 accumulation rules this out, and may be turned on after a backward pass has been traced.
        is_open_to_change = traced(node).dtype == torch.float16 and aliases.is_joint(graph)
        if _feeds_only_kernels(node) and not is_open_to_change:
            make, (bias, left, right) = Editor(node), node.args
            total = make(aten.add.Tensor, make(aten.mm.dtype, left, right, torch.float32), bias)
            result = make.cast(total, traced(node).dtype)
            make.replace(node, result)
            _defer([total, result])


def _is_bound_by_host(node: Node) -> bool:
    result, depth = traced(node), traced(node.args[-1]).shape[0]
    if not is_static(*result.shape, depth) or any(_padding_of(node)):
        return False
    return bool(
        result.numel() <= _MAX_UNBIASED_ELEMENTS and 2 * result.numel() * depth <= _MAX_UNBIASED_FLOPS
    )


def _defer(nodes: list[Node]) -> None:
    """Moves nodes and their views up to their first readers. Kernels share no launch across a call."""
    for node in nodes:
        nodes.extend(user for user in node.users if aliases.base_of(user) is node)
    for node in sorted(nodes, reverse=True):
        if node.users:
            min(node.users).prepend(node)


def _feeds_only_kernels(node: Node) -> bool:
    pending = list(node.users)
    while pending:
        user = pending.pop()
        if aliases.base_of(user) is not None:
            pending.extend(user.users)
        elif user.target not in TRANSLATIONS:
            return False
    return True


def widen_results(graph: Graph) -> None:
    """Has cuBLAS write float32 where a gradient's bfloat16 product is only cast and returned."""
    for node in nodes_of(graph, aten.mm.default):
        chain = _chain_to_returned_cast(node)
        # In float16, the product's overflow is what tells a gradient scaler to skip the step.
        is_gradient = is_backward(node) and traced(node).dtype == torch.bfloat16
        if chain and is_gradient and can_write_float32(traced(node)):
            result = Editor(node)(aten.mm.dtype, *node.args, torch.float32)
            make = Editor(chain[-1])
            make.replace(chain[-1], make.repeat(chain[:-1], result))


def can_write_float32(product: torch.Tensor) -> bool:
    """Tells whether cuBLAS can give a product of this type and device in float32."""
    if not product.is_cuda or product.dtype not in HALVES:
        return False
    if product.dtype == torch.float16:
        return not torch.backends.cuda.matmul.allow_fp16_accumulation
    return not torch.cuda.is_available() or torch.cuda.get_device_capability(product.device) >= (8, 0)


def _chain_to_returned_cast(node: Node) -> list[Node]:
    chain: list[Node] = []
    while len(node.users) == 1:
        (node,) = node.users
        chain.append(node)
        if node.target is aten._to_copy.default:
            source, cast = traced(node.args[0]), traced(node)
            is_plain_cast = cast.dtype == torch.float32 and cast.device == source.device
            is_returned = all(user.op == "output" for user in node.users)
            return chain if is_plain_cast and is_returned else []
        if _transposed_source(node) is None:
            break
    return []
