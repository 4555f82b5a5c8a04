"""Rewrites of convolutions on a GPU."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph

from ..nodes import Node, traced
from ..private import hint
from .editing import HALVES, Editor, has_tensor_cores, is_static, item_of, nodes_of

aten = torch.ops.aten

_FORWARD, _BACKWARD = aten.convolution.default, aten.convolution_backward.default
_TO_CHANNELS_LAST, _TO_CHANNELS_FIRST = [0, 2, 3, 1], [0, 3, 1, 2]
_VECTOR = 8
_ALIGNED_CHANNELS = 32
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
        # On the CPU, the bias is added before the result is rounded to 16 bits.
        rounds_once = traced(node).dtype in HALVES and not has_tensor_cores(traced(node))
        if bias is not None and not rounds_once and traced(bias).dtype == traced(node).dtype:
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
    def height_step(self) -> int:
        """The folded convolution's stride down the image."""
        return self.stride[0] // self.rows[1]

    def fold_image(self, make: Editor, x: Node) -> Node:
        """Gives [batch, rows, columns, channels], with a whole number of `height_step`s of rows."""
        (height, step), (down, across), image_height = self.rows, self.padding, traced(x).shape[2]
        outputs = (image_height + 2 * down - self.kernel[0]) // self.stride[0] + 1
        rows = self.height_step * (outputs - 1 + self._taps)
        widths = [0, 0, across, across, down, (rows - 1) * step + height - image_height - down]
        pixels = make(aten.permute.default, x, _TO_CHANNELS_LAST)
        return self._patches(
            make, make(aten.constant_pad_nd.default, pixels, widths) if any(widths) else pixels
        )

    def fold_kernel(self, make: Editor, weight: Node) -> Node:
        """Gives [filters, rows, 1, channels]."""
        return self._patches(make, make(aten.permute.default, weight, _TO_CHANNELS_LAST))

    def convolve(self, make: Editor, image: Node, kernel: Node, bias: Node) -> Node:
        """Takes the folded operands."""
        operands = [make(aten.permute.default, x, _TO_CHANNELS_FIRST) for x in (image, kernel)]
        return make(_FORWARD, *operands, bias, [self.height_step, 1], [0, 0], [1, 1], False, [0, 0], 1)

    def kernel_gradient(self, make: Editor, grad: Node, image: Node) -> Node:
        """Lays the rows of each step side by side, since cuDNN is far quicker with a dilation than a stride.

        That may add a row to the kernel, whose gradient is dropped.
        """
        _, rows, columns, channels = traced(image).shape
        step, filters = self.height_step, traced(grad).shape[1]
        wide = make.reshape(image, [-1, rows // step, step * columns, channels])
        like = make(aten.new_zeros.default, grad, [filters, self._taps, step, channels])
        operands = [make(aten.permute.default, x, _TO_CHANNELS_FIRST) for x in (wide, like)]
        settings = [1, 1], [0, 0], [1, columns if step > 1 else 1], False, [0, 0], 1
        result = make.item(make(_BACKWARD, grad, *operands, None, *settings, [False, True, False]), 1)
        patches = make.reshape(make(aten.permute.default, result, _TO_CHANNELS_LAST), [filters, -1, channels])
        patches = make(aten.slice.Tensor, patches, 1, 0, self.kernel[0] // self.rows[0])
        patches = make(aten.slice.Tensor, patches, 2, 0, self.depth)
        return make(
            aten.permute.default, make.reshape(patches, [filters, *self.kernel, -1]), _TO_CHANNELS_FIRST
        )

    @property
    def _taps(self) -> int:
        return -(-(self.kernel[0] // self.rows[0]) // self.height_step)

    def _patches(self, make: Editor, pixels: Node) -> Node:
        patches = make(aten.unfold.default, pixels, 1, *self.rows)
        patches = make(aten.unfold.default, patches, 2, self.kernel[1], self.stride[1])
        patches = make(aten.permute.default, patches, [0, 1, 2, 4, 5, 3])
        folded = make.reshape(patches, [-1, *traced(patches).shape[1:3], self.depth])
        extra = -self.depth % _ALIGNED_CHANNELS
        return make(aten.constant_pad_nd.default, folded, [0, extra]) if extra else folded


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
    images: dict[tuple[Node, _Folding], Node] = {}

    def image(make: Editor, folding: _Folding, x: Node) -> Node:
        if (x, folding) not in images:
            images[x, folding] = folding.fold_image(make, x)
        return images[x, folding]

    for node in nodes_of(graph, _FORWARD):
        x, weight, bias, *settings = node.args
        if folding := _folding_of(traced(x), traced(weight), settings):
            make = Editor(node)
            make.replace(
                node, folding.convolve(make, image(make, folding, x), folding.fold_kernel(make, weight), bias)
            )
    for node in nodes_of(graph, _BACKWARD):
        grad, x, weight, _, *settings, wanted = node.args
        folding, old = _folding_of(traced(x), traced(weight), settings), item_of(node, 1)
        if folding and old is not None and list(wanted) == [False, True, False]:
            make = Editor(node)
            make.replace(old, folding.kernel_gradient(make, grad, image(make, folding, x)))
