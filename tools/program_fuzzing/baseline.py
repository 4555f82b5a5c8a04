"""The backend whose faults are PyTorch's own.

It is `aot_eager` with the partitioner that recomputes nothing, so it does not share a fault of recomputation.
Nor is it asked about an overlap that tracing did not see: it gets those wrong, and Fusewright must not.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

TRACER = "aot_eager_default_partitioner"


def compile_graph(module: GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
    compiled = torch._dynamo.lookup_backend(TRACER)(module, list(example_inputs))
    traced = _pairs(example_inputs, _share_a_storage)

    def run(*inputs: Any) -> Any:
        return (compiled if _pairs(inputs, _share_memory) == traced else module)(*inputs)

    return run


def _pairs(
    inputs: Sequence[Any], are_related: Callable[[torch.Tensor, torch.Tensor], bool]
) -> list[tuple[int, ...]]:
    tensors = [(k, x) for k, x in enumerate(inputs) if torch.is_tensor(x)]
    return [
        (j, k, int(a.storage_offset()), int(b.storage_offset()))
        for (j, a), (k, b) in itertools.combinations(tensors, 2)
        if are_related(a, b)
    ]


def _share_a_storage(a: torch.Tensor, b: torch.Tensor) -> bool:
    return a.untyped_storage() is b.untyped_storage()


def _share_memory(a: torch.Tensor, b: torch.Tensor) -> bool:
    low, high = sorted((a.untyped_storage(), b.untyped_storage()), key=lambda storage: storage.data_ptr())
    return high.data_ptr() < low.data_ptr() + low.nbytes()
