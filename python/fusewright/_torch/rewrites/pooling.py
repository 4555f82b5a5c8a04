"""Has max pooling hand its gradient a byte for each window, where PyTorch saves an int64 and the input."""

import math

import torch
from torch.fx import Graph

from ..lowering.operators.pooling import MAX_POOL, MAX_POOL_BACKWARD
from ..nodes import Node, traced
from .editing import Editor, is_static, item_of, nodes_of

aten = torch.ops.aten

_POOLS = {
    aten.max_pool2d_with_indices.default: (2, aten.max_pool2d_with_indices_backward.default),
    aten.max_pool3d_with_indices.default: (3, aten.max_pool3d_with_indices_backward.default),
}
_MAX_TAPS = 255


def narrow_pooling_indices(graph: Graph) -> None:
    """Applies where only the gradient reads the indices."""
    for node in nodes_of(graph, *_POOLS):
        count, backward = _POOLS[node.target]
        x, largest, index = node.args[0], item_of(node, 0), item_of(node, 1)
        if index is None or not is_static(*traced(x).shape[-count:]) or not traced(x).is_floating_point():
            continue
        if not all(user.target is backward and user.args[1] is x for user in index.users):
            continue
        settings = _settings(next(iter(index.users)), count)
        if not is_static(*(n for setting in settings for n in setting)) or math.prod(settings[0]) > _MAX_TAPS:
            continue
        make, plane = Editor(node), list(traced(x).shape[-count:])
        pooled = make(MAX_POOL, x, list(traced(index).shape[-count:]), *settings)
        best, taps = make.item(pooled, 0), make.item(pooled, 1)
        if largest is not None:
            make.replace(largest, best)
        for user in list(index.users):
            edit = Editor(user)
            edit.replace(user, edit(MAX_POOL_BACKWARD, user.args[0], taps, plane, *settings))


def _settings(backward: Node, count: int) -> list[list[int]]:
    """Gives the size, step, padding and dilation, each for every axis."""
    size, step, padding, dilation = backward.args[2:6]
    return [list(numbers) * (count // len(numbers)) for numbers in (size, step or size, padding, dilation)]
