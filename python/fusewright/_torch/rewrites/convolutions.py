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
# On an H100, a 7 x 7 first layer took 922 us, 366 with 16 channels and 149 with 32.
_THIN = 16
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
    """Moves each cell of stride x stride pixels into the channels, which leaves a convolution of stride 1."""

    channels: int
    image: tuple[int, int]
    kernel: tuple[int, int]
    stride: tuple[int, int]
    padding: tuple[int, int]

    @property
    def taps(self) -> list[int]:
        """The folded kernel's sizes."""
        return [-(-size // step) for size, step in zip(self.kernel, self.stride, strict=True)]

    @property
    def cells(self) -> list[int]:
        """The folded image's sizes."""
        rows = zip(self.image, self.kernel, self.stride, self.padding, self.taps, strict=True)
        return [(length + 2 * margin - size) // step + taps for length, size, step, margin, taps in rows]

    @property
    def depth(self) -> int:
        """The folded channels, without the zeros that align them."""
        return self.channels * math.prod(self.stride)

    @property
    def span(self) -> int:
        """How many neighbouring cells share the channels. A pair fills cuDNN's tiles where one is thin."""
        return 2 if self.depth <= _THIN and self.taps[1] % 2 == 0 else 1

    @property
    def settings(self) -> tuple[Any, ...]:
        """The folded convolution's arguments, from the stride on."""
        return [1, 1], [0, 0], [1, self.span], False, [0, 0], 1

    def fold_image(self, make: Editor, x: Node) -> Node:
        """Each cell starts a span."""
        return self._fold(make, x, self.cells, self.padding, 1)

    def fold_kernel(self, make: Editor, weight: Node) -> Node:
        """Each cell is in one span."""
        return self._fold(make, weight, self.taps, (0, 0), self.span)

    def _fold(self, make: Editor, x: Node, cells: list[int], margins: tuple[int, int], step: int) -> Node:
        (rows, columns), (down, across) = cells, self.stride
        pixels = make(aten.permute.default, x, [0, 2, 3, 1])
        height, width = traced(x).shape[2:]
        widths = [0, 0, margins[1], columns * across - width - margins[1]]
        widths += [margins[0], rows * down - height - margins[0]]
        if any(widths):
            pixels = make(aten.constant_pad_nd.default, pixels, widths)
        cut = make.reshape(pixels, [-1, rows, down, columns, across * self.channels])
        folded = make.reshape(
            make(aten.permute.default, cut, [0, 1, 3, 2, 4]), [-1, rows, columns, self.depth]
        )
        if self.depth % _VECTOR:
            folded = make(aten.constant_pad_nd.default, folded, [0, -self.depth % _VECTOR])
        if self.span > 1:
            spans = make(aten.transpose.int, make(aten.unfold.default, folded, 2, self.span, step), 3, 4)
            folded = make.reshape(spans, [-1, *traced(spans).shape[1:3], math.prod(traced(spans).shape[3:])])
        return make(aten.permute.default, folded, [0, 3, 1, 2])

    def unfold_kernel(self, make: Editor, folded: Node) -> Node:
        """Undoes `fold_kernel`, for a gradient."""
        (rows, columns), (down, across) = self.taps, self.stride
        spans = make(aten.permute.default, folded, [0, 2, 3, 1])
        aligned = make.reshape(spans, [-1, rows, columns, traced(spans).shape[3] // self.span])
        cells = make(aten.slice.Tensor, aligned, 3, 0, self.depth)
        cut = make.reshape(cells, [-1, rows, columns, down, across * self.channels])
        sizes = [-1, rows * down, columns * across, self.channels]
        pixels = make.reshape(make(aten.permute.default, cut, [0, 1, 3, 2, 4]), sizes)
        for axis, size in enumerate(self.kernel):
            pixels = make(aten.slice.Tensor, pixels, 1 + axis, 0, size)
        return make(aten.permute.default, pixels, [0, 3, 1, 2])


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
    folding = _Folding(x.shape[1], _pair(x.shape[2:]), _pair(weight.shape[2:]), _pair(stride), _pair(padding))
    # cuDNN would pad the channels to a whole vector.
    is_less_work = math.prod(folding.taps) * folding.depth <= math.prod(folding.kernel) * _VECTOR
    return (
        folding
        if is_less_work and hint(x.shape[0]) * math.prod(folding.image) >= _MIN_FOLDED_PIXELS
        else None
    )


def fold_strides(graph: Graph) -> None:
    """Gives tensor cores whole vectors of channels in a strided convolution of few, such as a first layer."""
    done: dict[tuple[Node, _Folding], Node] = {}

    def operands(make: Editor, folding: _Folding, x: Node, weight: Node) -> tuple[Node, Node]:
        for node, fold in ((x, folding.fold_image), (weight, folding.fold_kernel)):
            if (node, folding) not in done:
                done[node, folding] = fold(make, node)
        return done[x, folding], done[weight, folding]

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
