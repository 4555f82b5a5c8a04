"""What keeps a graph from being captured in a CUDA graph."""

from collections.abc import Collection
from typing import Any

import torch
from torch.fx import Graph, Node

from ..lowering import control_flow
from ..lowering.calls import name_of
from ..nodes import is_higher_order, tensors_of
from ..private import depends_on_data, wrapped_operator
from ..rewrites.flex_attention import is_inductor_kernel

_TAGS = (torch.Tag.cudagraph_unsafe, torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape)
# These wait only to count a mask.
_INDEXING = ("aten::index.Tensor", "aten::index_put", "aten::_unsafe_index_put", "aten::_index_put_impl")
# Parts of the names of operators that wait for the device, or read more of an input than its elements.
_NAMES = (
    "linalg",
    "cholesky",
    "::lu_",
    "_fused_moving_avg",
    "_assert_scalar",
    "ctc_loss",
    "histc",
    "as_strided",
    "resize",
    "::set_",
    "rng_state",
)


def obstacle_in(graph: Graph, device: torch.device, fallbacks: Collection[str]) -> str | None:
    """Gives the reason in words, or None. `fallbacks` names the operators that are left to PyTorch."""
    left = set(fallbacks)
    for node in graph.nodes:
        if node.op != "call_function":
            continue
        if any(depends_on_data(tensor) for tensor in tensors_of(node)):
            return f"the size of {node.name} depends on data"
        if is_higher_order(node, *control_flow.BRANCHES):
            return f"{name_of(node.target)} waits for the device"
        for body in control_flow.bodies_of(node).values() if control_flow.is_control_flow(node) else ():
            if reason := obstacle_in(body.graph, device, left):
                return reason
        name = name_of(wrapped_operator(node))
        is_call = name in left or name_of(node.target) in left
        if is_call and (reason := _obstacle_of_call(node, device)):
            return f"{name} {reason}"
    return None


def _obstacle_of_call(node: Node, device: torch.device) -> str | None:
    target: Any = wrapped_operator(node)
    if not hasattr(target, "overloadpacket"):
        return None if is_inductor_kernel(target) else "runs Python"
    # NCCL wants all ranks to capture a collective or none, and each rank decides for itself.
    if "c10d" in target.namespace or target.namespace in ("_dtensor", "symm_mem"):
        return "is a collective"
    if _has_mask(node) if target.name().startswith(_INDEXING) else any(tag in target.tags for tag in _TAGS):
        return "waits for the device"
    if target.namespace in ("aten", "prims") and any(part in target.name() for part in _NAMES):
        return "cannot be captured"
    if "attention" in target.name():  # tracing misplaces its seeds, which are on the device in a capture
        return None
    tensors = (x for n in (node, *node.all_input_nodes) for x in tensors_of(n))
    return next((f"has a tensor on {x.device}" for x in tensors if x.device != device), None)


def _has_mask(node: Node) -> bool:
    indices: Any = node.args[1]
    return any(x.dtype in (torch.bool, torch.uint8) for index in indices if index for x in tensors_of(index))
