"""PyTorch's higher-order operators, and Inductor, whose workings are all private."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._higher_order_ops import auto_functionalize, triton_kernel_wrap
from torch._higher_order_ops.associative_scan import generic_associative_scan as generic_associative_scan
from torch._ops import OpOverload
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves
from torch.utils._triton import has_triton as has_triton
from torch.utils.checkpoint import checkpoint

from ..guards import Mistraced
from . import graphs_in, replacing

# Each stands for a call that writes its arguments. It writes copies instead, and returns them.
FUNCTIONAL_OPERATOR = auto_functionalize.auto_functionalized_v2
FUNCTIONAL_TRITON = triton_kernel_wrap.triton_kernel_wrapper_functional
LAUNCH_TRITON = triton_kernel_wrap.triton_kernel_wrapper_mutation_dense
RETYPED_FALLBACK = "custom operator that writes a view of another dtype"

# Takes the position of a base, and the sizes, strides and offset of the view of it, if it is not the whole.
ViewMaker = Callable[..., Node]


def implementation_of(operator: Any) -> Any:
    """Gives the Python function that runs a higher-order operator on real tensors."""
    plain = operator.py_kernels[torch._C.DispatchKey.CompositeExplicitAutograd]
    # Only the dispatcher, which is slow, can go through a mode.
    return lambda *args, **kwargs: (operator if torch._C._len_torch_dispatch_stack() else plain)(
        *args, **kwargs
    )


class _RetypedView(Exception):
    """FX adds to the message of an error that passes through it."""


@contextlib.contextmanager
def tracing_views_by_strides() -> Iterator[None]:
    """PyTorch would note some written views as slices, whose bounds are wrong if the base has an offset."""
    note_views = auto_functionalize.write_view_information_to_args

    def checked(names: Any, types: Any, kwargs: Any, *rest: Any) -> None:
        for view in filter(torch.is_tensor, tree_leaves([kwargs[name] for name in names])):
            base = auto_functionalize.get_base(view)
            if base is not None and base.dtype != view.dtype:  # PyTorch would keep only the strides
                raise _RetypedView
        note_views(names, types, kwargs, *rest)

    try:
        with (
            replacing(auto_functionalize, "try_use_slice", lambda *_: None),
            replacing(auto_functionalize, "write_view_information_to_args", checked),
        ):
            yield
    except _RetypedView:
        raise Mistraced(RETYPED_FALLBACK) from None


def restore_checkpoints(module: GraphModule) -> None:
    """Readies one of Dynamo's graphs to run in PyTorch. Its own checkpoints serve only for tracing."""
    tag = torch.ops.higher_order.tag_activation_checkpoint
    for graph in graphs_in(module):
        for node in graph.find_nodes(op="call_function", target=tag):
            graph_module: Any = graph.owning_module
            node.target = _checkpoint
            graph_module.recompile()


def _checkpoint(body: GraphModule, *args: Any, **options: Any) -> Any:
    if "_checkpoint_context_fn" in body.meta:
        options["context_fn"] = body.meta["_checkpoint_context_fn"]
    return checkpoint(body, *args, **options)


def result_count(node: Node) -> int | None:
    """Gives how many results a functional operator has of its own, or None if it is no plain operator."""
    operator = node.args[0]
    if not isinstance(operator, OpOverload) or any(x.alias_info for x in operator._schema.returns):
        return None
    return len(operator._schema.returns)


def own_arguments(node: Node, view: ViewMaker) -> dict[str, Any]:
    """Gives the arguments of the operator that a functional one stands for."""
    kwargs: dict[str, Any] = dict(node.kwargs)
    bases = kwargs.pop("_all_bases")
    operator: Any = node.args[0]
    names, types = auto_functionalize.get_mutable_args_from_schema(operator._schema)

    def argument(info: Any) -> Any:
        if info is None or isinstance(info, list):
            return info and list(map(argument, info))
        if isinstance(info, auto_functionalize.AsStridedViewInfo):
            return view(info.base_index, info.size, info.stride, info.storage_offset)
        return view(info.base_index)

    views = auto_functionalize.read_view_information_from_args(names, types, kwargs, bases)
    return kwargs | {name: argument(info) for name, info in views.items()}


def compile_with_inductor(module: GraphModule, examples: Sequence[Any], autotune: bool) -> Any:
    """Call it while a graph is being compiled, whose guards then cover what Inductor assumes of sizes."""
    options = {"config_patches": {"max_autotune": autotune, "triton.cudagraphs": False}}
    with torch.no_grad():
        return torch._inductor.standalone_compile(
            module, list(examples), dynamic_shapes="from_tracing_context", options=options, aot=True
        )


def inductor_setting(name: str) -> Any:
    """Gives a value of `torch._inductor.config`. Raises AttributeError for an unknown name."""
    return getattr(torch._inductor.config, name)
