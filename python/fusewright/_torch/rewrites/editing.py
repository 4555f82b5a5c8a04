"""What the rewrites share: making nodes, with the layouts that tracing would have given them."""

import operator
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.fx import Graph, map_arg

from ..lowering.aliases import overwrites_input
from ..lowering.inputs import home_device, is_plain
from ..nodes import CUSTOM_BACKWARD, Node, traced
from ..private import is_known, is_mutating
from ..private.joint_graph import inferring_like

aten = torch.ops.aten

_TENSOR_CORE_DEVICE = "cuda"
HALVES = (torch.float16, torch.bfloat16)
RESHAPES = (aten.view.default, aten._unsafe_view.default)
TRANSPOSES = (aten.permute.default, aten.transpose.int, aten.t.default)
# What a node hands down to those that replace it: its pass, its checkpoint and its source.
INHERITED = (
    "partitioner_tag",
    CUSTOM_BACKWARD,
    "recompute",
    "ac_graph_id",
    "stack_trace",
    "custom",
    "memory_budget",
    "nn_module_stack",
    "fwd_nn_module_stack",
)


def is_static(*sizes: Any) -> bool:
    """Tells whether no call can change these sizes."""
    return all(type(size) is int for size in sizes)


def has_tensor_cores(tensor: torch.Tensor) -> bool:
    """Tells whether a tensor goes to the libraries that prefer some sizes and layouts."""
    return tensor.device.type == _TENSOR_CORE_DEVICE


def is_column_major(matrix: torch.Tensor) -> bool:
    """Tells whether the columns of a matrix, or of a batch of them, are what is contiguous."""
    return is_known(matrix.stride(-2) == 1) and not is_known(matrix.stride(-1) == 1)


def are_equal(first: Any, second: Any) -> bool:
    """Compares two lists of sizes or strides, and adds no guard."""
    return len(first) == len(second) and all(is_known(a == b) for a, b in zip(first, second, strict=True))


def nodes_of(graph: Graph, *targets: Any) -> Iterator[Node]:
    """Gives these operators' used nodes, in order, where kernels can reach all their tensors."""
    found = sorted(
        node for x in targets for node in graph.find_nodes(op="call_function", target=x, sort=False)
    )
    device = home_device(graph) if found else None
    for node in found:
        metas = [traced(x) for x in (node, *node.all_input_nodes)]
        tensors = [meta for meta in metas if isinstance(meta, torch.Tensor)]
        # The state of a library's generator may lie anywhere.
        data = [x for x in tensors if x.is_floating_point() or x.is_complex() or x.ndim > 1]
        if node.users and data and all(is_plain(x) and x.device == device for x in data):
            yield node


def writes_midway(graph: Graph) -> bool:
    """Tells a graph whose nodes must keep their order, since a call changes a tensor among them."""
    return any(is_mutating(node.target) and not overwrites_input(node) for node in graph.nodes)


def steps_to(node: Node, *targets: Any) -> list[Node]:
    """Lists a source, and then the calls of these operators that lead from it to this node."""
    steps = [node]
    while steps[0].target in targets:
        steps.insert(0, steps[0].args[0])
    return steps


def item_of(node: Node, position: int) -> Node | None:
    """Gives the node that picks one of a node's results, if that is used."""
    return next((user for user in node.users if user.args[1] == position and user.users), None)


class Editor:
    """Makes nodes just ahead of one that they are to replace."""

    def __init__(self, node: Node) -> None:
        self._node = node
        metas = map(traced, (node, *node.all_input_nodes))
        self._model = next(meta for meta in metas if isinstance(meta, torch.Tensor))

    def __call__(self, target: Any, *args: Any, **kwargs: Any) -> Node:
        """Makes a node."""
        with self._node.graph.inserting_before(self._node):
            node = self._node.graph.call_function(target, args, kwargs)
        node.meta.update({key: self._node.meta[key] for key in INHERITED if key in self._node.meta})
        values, options = map_arg((args, kwargs), traced)
        with inferring_like(self._model):
            node.meta["val"] = target(*values, **options)
        return node

    def item(self, node: Node, position: int) -> Node:
        """Picks one of a node's results."""
        return self(operator.getitem, node, position)

    def repeat(self, steps: Sequence[Node], node: Node) -> Node:
        """Does to a node what these nodes, one after another, did to their first operands."""
        for step in steps:
            node = self(step.target, node, *step.args[1:], **step.kwargs)
        return node

    def cast(self, node: Node, dtype: torch.dtype) -> Node:
        """Gives a node in this type."""
        return node if traced(node).dtype == dtype else self(aten._to_copy.default, node, dtype=dtype)

    def reshape(self, node: Node, sizes: list[int]) -> Node:
        """Reshapes a node of any layout."""
        return self(aten.view.default, self.contiguous(node), sizes)

    def contiguous(self, node: Node) -> Node:
        """Gives a node in row-major order."""
        if lies_in_order(traced(node), range(traced(node).ndim)):
            return node
        return self(aten.clone.default, node, memory_format=torch.contiguous_format)

    def laid_out(self, node: Node, want: Any) -> Node:
        """Gives a node, or a copy of it if its layout is not that of this traced tensor.

        A copy is only a value, which is stored if a call or an output needs it.
        """
        if not isinstance(want, torch.Tensor) or want.layout != torch.strided:
            return node
        got = traced(node)
        if not are_equal((*want.stride(), want.storage_offset()), (*got.stride(), got.storage_offset())):
            node = self(aten.clone.default, node)
            node.meta["val"] = want
        return node

    def replace(self, old: Node, new: Node) -> None:
        """Hands the old node's users the new one, in the layout that they expect."""
        old.replace_all_uses_with(self.laid_out(new, traced(old)))


def lies_in_order(tensor: torch.Tensor, order: Sequence[int]) -> bool:
    """Tells whether a tensor is dense at all sizes, with these axes from the outermost to the innermost."""
    step: Any = 1
    for axis in reversed(order):
        if not (is_known(tensor.shape[axis] == 1) or is_known(tensor.stride(axis) == step)):
            return False
        step = step * tensor.shape[axis]
    return True
