"""PyTorch's private parts that rewriting and partitioning the joint graph need."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch._functorch.config
from torch._dispatch.python import enable_python_dispatcher
from torch._functorch import partitioners
from torch._subclasses import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd.function import BackwardCFunction
from torch.fx import Graph, Node
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing, get_proxy_mode
from torch.utils.checkpoint import CheckpointPolicy

from ..nodes import CUSTOM_BACKWARD, is_tangent, traced
from . import in_forward_mode, passes_control, replacing

# From the graph, its forward nodes and those that the backward pass must have, to what to save, or None.
Chooser = Callable[[Graph, set[Node], set[Node]], list[Node] | None]

EFFICIENT_ATTENTION = torch.ops.aten._scaled_dot_product_efficient_attention.default
CHECK_LINALG = torch.ops.aten._linalg_check_errors.default

_TAG = "partitioner_tag"
_PYTORCHS_CHOICE = partitioners.choose_saved_values_set


def choosing_saved_values(choose: Chooser) -> contextlib.AbstractContextManager[Any]:
    """Has PyTorch's partitioner ask `choose`, unless the user trades time for memory through its settings."""

    def hook(graph: Graph, facts: Any, memory_budget: float = 1, **options: Any) -> list[Node]:
        config: Any = torch._functorch.config
        if memory_budget == 1 and not config.aggressive_recomputation:
            saved = choose(graph, set(facts.required_fw_nodes), set(facts.required_bw_nodes))
            if saved is not None:
                return saved
        saved = _PYTORCHS_CHOICE(graph, facts, memory_budget=memory_budget, **options)
        draws = (x for node in facts.required_fw_nodes if _is_unrepeatable(node) for x in _tensors_of(node))
        return list(dict.fromkeys([*saved, *draws]))  # what the backward pass does not read is dropped later

    return replacing(partitioners, "choose_saved_values_set", hook)


def saving_no_output() -> contextlib.AbstractContextManager[Any]:
    """Keeps what a `scan`'s body saves apart from its results and gradients. PyTorch refuses such aliases."""

    def hook(graph: Graph, facts: Any, *args: Any, **kwargs: Any) -> list[Node]:
        saved, end = list(_PYTORCHS_CHOICE(graph, facts, *args, **kwargs)), graph.output_node()
        for k, node in enumerate(saved):
            if end not in node.users or node.op == "placeholder" or not torch.is_tensor(traced(node)):
                continue
            readers = [end]  # of a gradient, which the backward pass copies
            if is_result := node in facts.required_fw_nodes:
                readers = [user for user in node.users if user is not end]
            with graph.inserting_after(node):
                copy = graph.call_function(torch.ops.aten.clone.default, (node,))
            copy.meta.update(node.meta)
            saved[k] = copy if is_result else node
            for reader in readers:
                reader.replace_input_with(node, copy)
        return saved

    return replacing(partitioners, "choose_saved_values_set", hook)


def _is_unrepeatable(node: Node) -> bool:
    """Tells a random draw, which a small budget would repeat. A checkpoint restores the generator."""
    if "recompute" in node.meta:
        return bool(node.meta["recompute"] in (CheckpointPolicy.MUST_SAVE, CheckpointPolicy.PREFER_SAVE))
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


def _tensors_of(node: Node) -> list[Node]:
    results = node.users if isinstance(traced(node), (list, tuple)) else [node]
    return [result for result in results if torch.is_tensor(traced(result))]


def is_backward(node: Node) -> bool:
    """Tells a node of a joint graph that was traced in the backward pass, or a gradient that comes in."""
    return is_tangent(node) or node.meta.get(_TAG) in ("is_backward", "must_be_in_backward")


def is_forward(node: Node) -> bool:
    """Tells a node of a joint graph that was traced in the forward pass."""
    return node.meta.get(_TAG) in ("is_forward", "must_be_in_forward")


def keep_in_forward(node: Node) -> None:
    """The partitioner would repeat a node with an effect in the backward pass, if its operands are there."""
    node.meta[_TAG] = "must_be_in_forward"


def naming_custom_backward() -> contextlib.AbstractContextManager[Any]:
    """Has tracing set `CUSTOM_BACKWARD`."""
    original: Any = BackwardCFunction.apply

    @passes_control
    def apply_and_name(ctx: Any, *gradients: Any) -> Any:
        recorder: Any = get_proxy_mode()
        last = recorder and next(iter(reversed(recorder.tracer.graph.nodes)))
        results = original(ctx, *gradients)
        if recorder:
            for node in itertools.takewhile(lambda x: x is not last, reversed(recorder.tracer.graph.nodes)):
                node.meta[CUSTOM_BACKWARD] = last.name
        return results

    return replacing(BackwardCFunction, "apply", apply_and_name)


def tag_custom_backward(graph: Graph) -> None:
    """Tags the nodes from a hook or from a custom Function's `backward`, which PyTorch may leave untagged."""
    late = list(itertools.takewhile(lambda x: x.meta.get(_TAG) != "is_forward", reversed(graph.nodes)))
    untagged = [node for node in late if node.op == "call_function" and node.meta.get(_TAG) is None]
    for node in reversed(untagged):
        if any(map(is_backward, node.all_input_nodes)):
            node.meta[_TAG] = "is_backward"
    for node in untagged:
        if node.users and all(map(is_backward, node.users)):
            node.meta[_TAG] = "is_backward"


def is_traced_plainly(tensor: torch.Tensor) -> bool:
    """Tells a traced tensor that is neither of a subclass nor under a `torch.func` transform."""
    is_transformed = torch._C._are_functorch_transforms_active() or in_forward_mode()
    return type(tensor) in (FunctionalTensor, FakeTensor) and not is_transformed


def unrecorded() -> contextlib.AbstractContextManager[Any]:
    """Lets operators run on traced tensors for their results' layouts, and adds no node for them."""
    return disable_proxy_modes_tracing()


@contextlib.contextmanager
def inferring_like(tensor: Any) -> Iterator[None]:
    """Lets operators work out their results' layouts as they did when this fake tensor was traced."""
    with tensor.fake_mode, enable_python_dispatcher(), torch._C._DisableAutocast(), torch.no_grad():
        yield
