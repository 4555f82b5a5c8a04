"""Rewrites of convolutions on a GPU."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph

from ..private import hint
from .editing import HALVES, Editor, Node, has_tensor_cores, is_static, item_of, nodes_of, traced

aten = torch.ops.aten

_FORWARD, _BACKWARD = aten.convolution.default, aten.convolution_backward.default
_VECTOR = 8
# A window of up to this many elements moves whole into the channels.
_SMALL_WINDOW = 32
# The folded image may have this many times the elements of the image.
_MAX_GROWTH = 4
# Smaller images leave the GPU waiting for the host anyway.
_MIN_FOLDED_PIXELS = 1 << 18


def unfuse_biases(graph: Graph) -> None:
    """PyTorch adds a convolution's bias, and sums its gradient, in kernels of their own. Ours share one."""
    for node in nodes_of(graph, _FORWARD):
        x, weight, bias, *settings = node.args
        if bias is not None and traced(bias).dtype == traced(node).dtype:
            make = Editor(node)
            for _ in range(traced(node).ndim - 2):
                bias = make(aten.unsqueeze.default, bias, -1)
            make.replace(node, make(aten.add.Tensor, make(_FORWARD, x, weight, None, *settings), bias))
    for node in nodes_of(graph, _BACKWARD):
        grad, wanted, total = node.args[0], node.args[-1], item_of(node, 2)
        if total is not None and traced(total).dtype == traced(grad).dtype:
            make = Editor(node)
            make.replace(total, make(aten.sum.dim_IntList, grad, [0, *range(2, traced(grad).ndim)]))
            graph.erase_node(total)
            node.args = (*node.args[:-1], [*wanted[:2], False])
            node.meta["val"] = (*traced(node)[:2], None)


@dataclass(frozen=True)
class _Folding:
    """Moves a patch of the image, as wide as the kernel, into the channels of each column of the output.

    A patch lies wholly inside every window that reads it, so a NaN reaches the same outputs as before.
    """

    channels: int
    kernel: tuple[int, int]
    stride: tuple[int, int]
    padding: tuple[int, int]

    @property
    def rows(self) -> tuple[int, int]:
        """A patch's height, and the step from one patch to the next."""
        is_small = self.channels * math.prod(self.kernel) <= _SMALL_WINDOW
        if self.stride[0] > 1 and (is_small or self.kernel[0] <= self.stride[0]):
            return self.kernel[0], self.stride[0]
        common = math.gcd(self.kernel[0], self.stride[0])
        return common, common

    @property
    def depth(self) -> int:
        """The folded channels, without the zeros that align them."""
        return self.rows[0] * self.kernel[1] * self.channels

    @property
    def growth(self) -> float:
        """How many patches a pixel is in."""
        return self.rows[0] / self.rows[1] * self.kernel[1] / self.stride[1]

    @property
    def settings(self) -> tuple[Any, ...]:
        """The folded convolution's arguments, from the stride on."""
        return [self.stride[0] // self.rows[1], 1], [0, 0], [1, 1], False, [0, 0], 1

    def fold(self, make: Editor, x: Node, *, is_image: bool) -> Node:
        """Folds the image or the kernel."""
        pixels = make(aten.permute.default, x, [0, 2, 3, 1])
        if is_image and any(self.padding):
            down, across = self.padding
            pixels = make(aten.constant_pad_nd.default, pixels, [0, 0, across, across, down, down])
        patches = make(aten.unfold.default, pixels, 1, *self.rows)
        patches = make(aten.unfold.default, patches, 2, self.kernel[1], self.stride[1])
        patches = make(aten.permute.default, patches, [0, 1, 2, 4, 5, 3])
        folded = make.reshape(patches, [-1, *traced(patches).shape[1:3], self.depth])
        if self.depth % _VECTOR:
            folded = make(aten.constant_pad_nd.default, folded, [0, -self.depth % _VECTOR])
        return make(aten.permute.default, folded, [0, 3, 1, 2])

    def unfold_kernel(self, make: Editor, folded: Node) -> Node:
        """Undoes `fold`, for the kernel's gradient."""
        patches = make(aten.slice.Tensor, make(aten.permute.default, folded, [0, 2, 3, 1]), 3, 0, self.depth)
        return make(
            aten.permute.default, make.reshape(patches, [-1, *self.kernel, self.channels]), [0, 3, 1, 2]
        )


def _pair(numbers: Any) -> tuple[int, int]:
    return numbers[0], numbers[-1]


def _folding_of(x: torch.Tensor, weight: torch.Tensor, settings: Any) -> _Folding | None:
    stride, padding, dilation, transposed, _, groups = settings
    if x.ndim != 4 or x.dtype not in HALVES or not has_tensor_cores(x):
        return None
    if not is_static(*x.shape[1:], *weight.shape, *stride, *padding):
        return None
    if transposed or groups != 1 or set(dilation) != {1} or x.shape[1] >= _VECTOR or math.prod(stride) == 1:
        return None
    folding = _Folding(x.shape[1], _pair(weight.shape[2:]), _pair(stride), _pair(padding))
    is_large = hint(x.shape[0]) * math.prod(x.shape[2:]) >= _MIN_FOLDED_PIXELS
    return folding if is_large and folding.depth > x.shape[1] and folding.growth <= _MAX_GROWTH else None


def fold_strides(graph: Graph) -> None:
    """Gives tensor cores whole vectors of channels in a strided convolution of few, such as a first layer."""
    done: dict[tuple[Node, _Folding, bool], Node] = {}

    def operands(make: Editor, folding: _Folding, x: Node, weight: Node) -> tuple[Node, Node]:
        for node, is_image in ((x, True), (weight, False)):
            if (node, folding, is_image) not in done:
                done[node, folding, is_image] = folding.fold(make, node, is_image=is_image)
        return done[x, folding, True], done[weight, folding, False]

    for node in nodes_of(graph, _FORWARD):
        x, weight, bias, *settings = node.args
        if folding := _folding_of(traced(x), traced(weight), settings):
            make = Editor(node)
            make.replace(node, make(_FORWARD, *operands(make, folding, x, weight), bias, *folding.settings))
    for node in nodes_of(graph, _BACKWARD):
        grad, x, weight, bias_sizes, *settings, wanted = node.args
        folding, old = _folding_of(traced(x), traced(weight), settings), item_of(node, 1)
        if folding and old is not None and list(wanted) == [False, True, False]:
            make = Editor(node)
            result = make(
                _BACKWARD, grad, *operands(make, folding, x, weight), bias_sizes, *folding.settings, wanted
            )
            make.replace(old, folding.unfold_kernel(make, make.item(result, 1)))
