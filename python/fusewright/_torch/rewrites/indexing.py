"""Rewrites of the gradients of cross-entropy and of embeddings."""

import torch
from torch.fx import Graph

from ..nodes import Node, traced
from ..private import is_known
from .editing import Editor, are_equal, is_static, nodes_of, steps_to

aten = torch.ops.aten

# With no more rows than this, a masked sum for each is quicker than atomics that all meet there.
_MAX_SUMMED_ROWS = 4


def sum_one_hot_rows(graph: Graph) -> None:
    """A row that is zero but at one position sums to that element, as in log-softmax's gradient."""
    for node in nodes_of(graph, aten.sum.dim_IntList):
        source, axes, *keep = node.args
        casts = []
        while source.target is aten._to_copy.default and traced(source.args[0]).device == traced(node).device:
            casts.append(traced(source).dtype)
            source = source.args[0]
        if source.target is not aten.where.self or len(axes or ()) != 1 or keep != [True] or node.kwargs:
            continue
        if traced(source).ndim == 0:
            continue
        hit, value, otherwise = source.args
        axis = axes[0] % traced(source).ndim - traced(source).ndim
        index = _compared_index(hit, traced(source), axis)
        is_zero = otherwise.target is aten.scalar_tensor.default and otherwise.args[0] == 0
        if index is None or not is_zero or not are_equal(traced(value).shape, traced(node).shape):
            continue
        make, size = Editor(node), traced(source).shape[axis]
        width = size if is_static(size) else _unshaped(hit.args[0]).args[0]
        is_inside = make(
            aten.bitwise_and.Tensor, make(aten.ge.Scalar, index, 0), make(aten.lt.Scalar, index, width)
        )
        total = make(aten.where.self, is_inside, value, otherwise)
        for dtype in reversed(casts):
            total = make.cast(total, dtype)
        # A sum starts from +0.
        make.replace(node, make(aten.add.Tensor, make.cast(total, traced(node).dtype), 0))


def _unshaped(node: Node) -> Node:
    return steps_to(node, aten.view.default, aten.unsqueeze.default)[0]


def _compared_index(hit: Node, whole: torch.Tensor, axis: int) -> Node | None:
    """Gives `index` from `arange == index`, where the range lies along the axis and the index across."""
    if hit.target is not aten.eq.Tensor or _unshaped(hit.args[0]).target is not aten.arange.default:
        return None
    positions, index = hit.args
    if not all(isinstance(x, torch.fx.Node) and traced(x).dtype == torch.int64 for x in hit.args):
        return None
    along, across = [whole.shape[axis], *[1] * (-1 - axis)], list(whole.shape)
    across[axis] = 1
    fits = are_equal(traced(positions).shape, along) and are_equal(traced(index).shape, across)
    return index if fits else None


def thin_embedding_gradients(graph: Graph) -> None:
    """Spares an embedding's gradient the atomics that would collide, and its own tensor of zeros."""
    for node in nodes_of(graph, aten.embedding_dense_backward.default):
        grad, index, rows, padding, by_frequency = node.args
        if by_frequency or not is_static(rows, padding):
            continue
        make, wide = Editor(node), torch.promote_types(traced(node).dtype, torch.float32)
        if 0 < rows <= _MAX_SUMMED_ROWS and traced(index).ndim > 0:
            sums = [_row_sum(make, make.cast(grad, wide), index, row, padding) for row in range(rows)]
            make.replace(node, make.cast(make(aten.stack.default, sums), traced(node).dtype))
            continue
        steps = zip(traced(index).shape, traced(index).stride(), strict=True)
        repeated = [k for k, (size, step) in enumerate(steps) if is_known(step == 0) and is_known(size > 1)]
        if repeated:
            grad = make(aten.sum.dim_IntList, grad, repeated, True, dtype=wide)
            for axis in repeated:
                index = make(aten.slice.Tensor, index, axis, 0, 1)
            thinned = make(node.target, grad, index, rows, padding, False)
            make.replace(node, make.cast(thinned, traced(node).dtype))
        else:
            _scatter_onto_addend(node)


def _row_sum(make: Editor, grad: Node, index: Node, row: int, padding: int) -> Node:
    is_other = make(aten.ne.Scalar, make(aten.unsqueeze.default, index, -1), -1 if row == padding else row)
    own = make(aten.masked_fill.Scalar, grad, is_other, 0)
    return make(aten.sum.dim_IntList, own, list(range(traced(index).ndim)))


def _scatter_onto_addend(node: Node) -> None:
    """A tied embedding's gradient is added to another, which can be what the atomics add to."""
    grad, index, _, padding, _ = node.args
    (total, *others), table = node.users, traced(node)
    if others or total.target is not aten.add.Tensor or total.kwargs or len(total.all_input_nodes) != 2:
        return
    (addend,) = set(total.all_input_nodes) - {node}
    alike = isinstance(traced(addend), torch.Tensor) and are_equal(traced(addend).shape, table.shape)
    if not alike or traced(addend).dtype != table.dtype or table.itemsize < 4:
        return
    if traced(index).ndim == 0:
        return
    make = Editor(total)
    if padding >= 0:
        is_padding = make(aten.eq.Scalar, make(aten.unsqueeze.default, index, -1), padding)
        grad = make(aten.masked_fill.Scalar, grad, is_padding, 0)
    make.replace(total, make(aten.index_put.default, addend, [index], grad, True))
