"""Keeps a graph that writes its arguments right when they come to overlap in a new way.

AOTAutograd builds the traced call's overlaps into the graph, and Dynamo does not guard on them.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from .._stats import count_fallback
from .private import is_model_state, was_written
from .symbols import last_offset

OVERLAP_FALLBACK = "graph whose arguments overlap in a new way"


def guarded(
    module: GraphModule, example_inputs: Sequence[Any], compiled: Callable[..., Any]
) -> Callable[..., Any]:
    """Gives a function that leaves such calls to PyTorch. It takes parameters and buffers to stay apart."""
    placeholders = module.graph.find_nodes(op="placeholder")
    watched = [
        k for k, node in enumerate(placeholders) if _is_real(example_inputs[k]) and not is_model_state(node)
    ]
    written = {k for k in watched if was_written(placeholders[k])}
    if not written or len(watched) < 2:
        return compiled
    traced = _overlaps(example_inputs, watched, written)

    def run(*inputs: Any) -> Any:
        if _overlaps(inputs, watched, written) == traced:
            return compiled(*inputs)
        count_fallback(OVERLAP_FALLBACK)
        return module(*inputs)

    return run


def _is_real(value: Any) -> bool:
    return (
        type(value) is torch.Tensor
        and value.layout == torch.strided
        and not value.is_nested
        and not value.is_meta
    )


def _overlaps(inputs: Sequence[Any], watched: list[int], written: set[int]) -> list[tuple[int, ...]]:
    storages = [inputs[k].untyped_storage().data_ptr() for k in watched]
    if len(set(storages)) == len(storages):
        return []
    sharers: dict[int, list[tuple[int, int, int]]] = {}
    for storage, k in zip(storages, watched, strict=True):
        if inputs[k].numel() > 0:
            sharers.setdefault(storage, []).append((*_byte_range(inputs[k]), k))
    found: list[tuple[int, ...]] = []
    for ranges in map(sorted, sharers.values()):
        for position, (start, end, k) in enumerate(ranges):
            for other_start, _, other in ranges[position + 1 :]:
                if other_start >= end:
                    break
                if k in written or other in written:
                    found.append((k, start, other, other_start))
    return found


def _byte_range(tensor: Any) -> tuple[int, int]:
    start = tensor.storage_offset()
    last = start + last_offset(tensor.shape, tensor.stride())
    return start * tensor.element_size(), (last + 1) * tensor.element_size()
