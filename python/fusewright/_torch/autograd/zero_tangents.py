"""Spares the backward pass the zeros that autograd would make for an output that the loss does not use.

A language model returns its logits beside its loss, and their zeros would be the step's largest tensor.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Graph, Node

from ..lowering.inputs import home_device, is_plain
from ..private import expression_of, hint
from ..private.joint_graph import next_autograd_number, skip_zero_gradients

aten = torch.ops.aten

_MIN_BYTES = 1 << 20
_READ_AS_MEMORY = (aten.as_strided.default, aten.as_strided_scatter.default)


class Zeros:
    """Stands in for the gradients that did not arrive, with one zero each and strides of 0."""

    def __init__(self, inputs: list[Node]) -> None:
        metas: list[Any] = [node.meta.get("val") for node in inputs]
        self._symbols = {expression_of(x): k for k, x in enumerate(metas) if isinstance(x, torch.SymInt)}
        self._tangents = {k: metas[k] for k, node in enumerate(inputs) if node.name.startswith("tangents")}

    @staticmethod
    def for_graph(backward: Graph) -> "Zeros | None":
        """Gives None where autograd's own zeros are small, or must stay."""
        zeros, device = Zeros(list(backward.find_nodes(op="placeholder"))), home_device(backward)
        tangents = zeros._tangents.values()
        if len(tangents) < 2 or not all(zeros._can_stand_in(meta, device) for meta in tangents):
            return None
        if any(backward.find_nodes(op="call_function", target=target) for target in _READ_AS_MEMORY):
            return None
        return (
            zeros if any(math.prod(map(hint, x.shape)) * x.itemsize >= _MIN_BYTES for x in tangents) else None
        )

    def filling(self, run: Callable[[list[Any]], Any]) -> Callable[[list[Any]], Any]:
        """Wraps the backward pass."""

        def call(inputs: list[Any]) -> Any:
            for k, meta in self._tangents.items():
                if inputs[k] is None:
                    zero = torch.zeros((), dtype=meta.dtype, device=meta.device)
                    inputs[k] = zero.expand([self._size(size, inputs) for size in meta.shape])
            return run(inputs)

        return call

    def _can_stand_in(self, meta: Any, device: torch.device) -> bool:
        if not (is_plain(meta) and meta.is_floating_point() and meta.device == device):
            return False
        return all(type(size) is int or expression_of(size) in self._symbols for size in meta.shape)

    def _size(self, size: Any, inputs: list[Any]) -> Any:
        return size if type(size) is int else inputs[self._symbols[expression_of(size)]]


def without_zeros(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps what AOTAutograd made, whose backward pass must be `filling`."""

    def call(*inputs: Any) -> Any:
        first = next_autograd_number()
        outputs = function(*inputs)
        skip_zero_gradients(outputs, first)
        return outputs

    return call
