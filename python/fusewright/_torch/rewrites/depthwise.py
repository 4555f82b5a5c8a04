"""Has generated kernels compute the depthwise convolutions of a GPU, where they are the quicker."""

from typing import Any

import torch
from torch.fx import Graph

from ..lowering.operators.depthwise import CONVOLUTION, INPUT_GRADIENT, WEIGHT_GRADIENT
from ..nodes import Node, traced
from ..private import hint, is_known
from .depthwise_costs import Depthwise, described, is_worth_generating
from .editing import HALVES, Editor, has_tensor_cores, is_static, item_of, nodes_of

aten = torch.ops.aten

_TYPES = (*HALVES, torch.float32, torch.float64)


def generate_depthwise(graph: Graph) -> None:
    """Decides apart for a convolution and for each of its gradients."""
    for node in nodes_of(graph, aten.convolution.default):
        x, weight, bias, *settings = node.args
        if bias is not None and (traced(bias).dtype, traced(bias).ndim) != (traced(x).dtype, 1):
            continue
        conv = _described(x, weight, node, settings)
        if conv and is_worth_generating(conv, CONVOLUTION):
            make = Editor(node)
            make.replace(node, make(CONVOLUTION, x, weight, bias, *map(list, conv.sliding)))
    for node in nodes_of(graph, aten.convolution_backward.default):
        grad, x, weight, _, *settings, _ = node.args
        conv = _described(x, weight, grad, settings)
        for position, gradient in enumerate((INPUT_GRADIENT, WEIGHT_GRADIENT)):
            old = item_of(node, position)
            if conv and old is not None and is_worth_generating(conv, gradient):
                make = Editor(node)
                make.replace(old, make(gradient, grad, x, weight, *map(list, conv.sliding)))
                graph.erase_node(old)
                node.update_arg(-1, [wanted and k != position for k, wanted in enumerate(node.args[-1])])
                node.meta["val"] = tuple(None if k == position else x for k, x in enumerate(traced(node)))


def _described(given: Node, filters: Node, made: Node, settings: Any) -> Depthwise | None:
    """Gives None for any other convolution, and for one that eager mode refuses."""
    x, weight, result = traced(given), traced(filters), traced(made)
    *sliding, transposed, _, groups = settings
    if transposed or x.ndim not in (3, 4) or not has_tensor_cores(x):
        return None
    if x.dtype not in _TYPES or not x.dtype == weight.dtype == result.dtype:
        return None
    if not is_static(groups, *weight.shape, *(number for numbers in sliding for number in numbers)):
        return None
    if groups == 1 or not is_known(x.shape[1] == groups) or 0 in map(hint, (*x.shape, *result.shape)):
        return None
    count = x.ndim - 2
    stride, padding, dilation = (list(numbers) * (count if len(numbers) == 1 else 1) for numbers in sliding)
    if any(len(numbers) != count for numbers in (stride, padding, dilation)):
        return None
    if min(*stride, *dilation) < 1 or min(padding) < 0:
        return None
    return described(x, weight, (stride, padding, dilation))
