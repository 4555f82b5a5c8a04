"""Runs AOTAutograd, and reads its private notes on which of Dynamo's arguments each input stands for."""

import contextlib
import functools
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
import torch._functorch.config
from torch._dynamo import convert_frame
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.symbolic_convert import TensorifyState
from torch._functorch._aot_autograd import descriptors, graph_capture
from torch._functorch._aot_autograd.schemas import MutationType, OutputType
from torch._functorch.partitioners import default_partition, min_cut_rematerialization_partition
from torch._guards import TracingContext
from torch.fx import Graph, GraphModule, Node
from torch.fx._lazy_graph_module import _use_lazy_graph_module
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.utils._pytree import tree_leaves

from ..autograd import exposure
from ..autograd.partition import saved_values
from ..guards import Mistraced
from ..lowering import aliases, unused_checks
from ..nodes import example
from ..rewrites import regions
from . import PASSING_CONTROL, passes_control, replacing, was_written
from .joint_graph import choosing_saved_values, tag_custom_backward

OVERLAP_FALLBACK = "graph whose arguments overlap in a new way"
MERGED_VIEW_FALLBACK = "graph that returns a view of an argument, and updates overlapping ones"
RETYPED_VIEW_FALLBACK = "graph that returns a view of another dtype with changing sizes"
SPLIT_FALLBACK = "graph that returns a split of an updated argument"
# In the `meta` of a module to compile: "inference", "forward" or "backward".
STAGE = "fusewright_stage"
# In that of a forward or inference pass: its `Updates`.
UPDATES = "fusewright_updates"


class Updates(NamedTuple):
    """How a call changes the arguments of Dynamo's graph."""

    positions: frozenset[int] = frozenset()
    # Whether arguments that share a storage were traced as views of one tensor, at fixed offsets.
    merges_arguments: bool = False


@contextlib.contextmanager
def tracing_alone(timeout: float = -1) -> Iterator[None]:
    """Waits for other threads' compiles, since PyTorch's tracing and ours patch the whole process.

    PyTorch 2.11 takes another thread's call of a compiled function for a part of this trace, and would raise.
    Such a call runs uncompiled instead.
    """
    if not convert_frame.compile_lock.acquire(timeout=timeout):
        raise Mistraced("function that waited too long for another thread's compile")
    try:
        with torch._dynamo.config.patch(error_on_nested_fx_trace=False):
            yield
    finally:
        convert_frame.compile_lock.release()


@passes_control
def compile_with_autograd(
    module: GraphModule,
    example_inputs: Sequence[Any],
    decompositions: dict[Any, Callable[..., Any]],
    rewrite: Callable[[GraphModule], None],
    compiler: Callable[[GraphModule], Callable[..., Any]],
) -> Callable[..., Any]:
    """Runs AOTAutograd. `rewrite` sees the forward and backward passes as one graph."""
    regions.inline_before_tracing(module)
    floats = _python_floats(module.graph)

    def partition(joint: GraphModule, inputs: Any, **options: Any) -> Any:
        graph, output_count = joint.graph, options["num_fwd_outputs"]
        if "desc" not in graph.output_node().meta:  # a nested region, which is inlined in the whole graph
            return default_partition(joint, inputs, **options)
        regions.inline(graph)
        tag_custom_backward(graph)
        updates, updated = _updates(graph), _updated_arguments(graph)
        placeholders = {node: _argument(node.meta.get("desc")) for node in graph.find_nodes(op="placeholder")}
        exposed = exposure.Exposure(
            graph,
            output_count,
            updated={node for node, k in placeholders.items() if k in updated},
            private={node for node, k in placeholders.items() if k in floats},
        )
        aliases.return_views_of_inputs(graph, _new_values(graph))
        rewrite(joint)
        exposed.mark_outputs()
        # `rewrite` has merged equal nodes.
        with torch._functorch.config.patch(cse=False), choosing_saved_values(saved_values):
            forward, backward = min_cut_rematerialization_partition(joint, inputs, **options)
        exposure.copy_unstable(forward.graph, backward.graph, output_count)
        forward.meta[UPDATES] = updates
        forward.recompile()
        backward.recompile()
        return forward, backward

    def compile_stage(stage: str, graph: GraphModule, _: Any) -> Callable[..., Any]:
        if stage == "inference":
            regions.inline(graph.graph)
            graph.meta[UPDATES] = _updates(graph.graph)
            aliases.return_views_of_inputs(graph.graph, _new_values(graph.graph))
            rewrite(graph)
        if stage != "backward":
            _check_outputs(graph.meta[UPDATES])
        graph.meta[STAGE] = stage
        return compiler(graph)

    backend = functools.partial(
        aot_autograd,
        fw_compiler=functools.partial(compile_stage, "forward"),
        bw_compiler=functools.partial(compile_stage, "backward"),
        inference_compiler=functools.partial(compile_stage, "inference"),
        partition_fn=partition,
        decompositions=decompositions,
    )
    create = functools.partial(_with_unused_checks, graph_capture._create_graph)
    with (
        _keeping_updates_of_scalars(module.graph),
        replacing(graph_capture, "_create_graph", create),
        _use_lazy_graph_module(True),  # the Python code of a graph is then made only if it is asked for
    ):
        try:
            return backend(keep_inference_input_mutations=True)(module, example_inputs)
        except _MisplacedOutput:
            return backend(keep_inference_input_mutations=False)(module, example_inputs)


@passes_control
def _with_unused_checks(create: Callable[..., GraphModule], *args: Any, **kwargs: Any) -> GraphModule:
    module = create(*args, **kwargs)
    unused_checks.keep(module)
    return module


@contextlib.contextmanager
def _keeping_updates_of_scalars(graph: Graph) -> Iterator[None]:
    """Keeps tracing from asking Dynamo to build in a float64 host tensor of rank 0 that the graph updates.

    PyTorch 2.11 takes it for a Python float, and then drops each update whose result is unused.
    """
    updated = (example(node) for node in graph.find_nodes(op="placeholder") if was_written(node))
    values = (getattr(tensor, "item_memo", None) for tensor in updated)
    names = {str(value.node._expr) for value in values if isinstance(value, torch.SymFloat)}
    TensorifyState.force_specializations.update(names)  # as if it had asked already
    try:
        yield
    finally:
        TensorifyState.force_specializations.difference_update(names)


def is_pytorchs_failure(error: Exception) -> bool:
    """Tells an error of AOTAutograd's own, beneath which no code of Fusewright ran.

    Other types are Dynamo's business: it breaks the graph, or traces again.
    """
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    ours = [frame for frame in frames if frame.f_globals.get("__name__", "").startswith("fusewright.")]
    is_final = type(error) in (AssertionError, RuntimeError, GuardOnDataDependentSymNode)
    return is_final and ours[-1].f_code in PASSING_CONTROL


class _MisplacedOutput(Exception):
    """The graph must be traced again, with every update made after it."""


def _check_outputs(updates: Updates) -> None:
    """Raises for what AOTAutograd gets wrong about the outputs that are views."""
    meta: Any = (context := TracingContext.try_get()) and context.fw_metadata
    if meta is None:
        return
    # It takes such a view from the merged tensor, by the steps that led to it from the argument.
    views = (OutputType.alias_of_input, OutputType.is_input, OutputType.non_alias)  # the last from `split`
    has_view = any(info.output_type in views and info.base_idx is not None for info in meta.output_info)
    if updates.merges_arguments and has_view:
        raise Mistraced(MERGED_VIEW_FALLBACK)
    # Where sizes are symbolic it takes a view by its strides, and counts those in the argument's type.
    for steps in (info.view_meta_sequence.sequence for info in meta.output_info if info.view_meta_sequence):
        if any(x.has_symbolic_inputs for x in steps) and any("view_dtype" in type(x).__name__ for x in steps):
            raise Mistraced(RETYPED_VIEW_FALLBACK)
    if meta.num_mutated_inp_runtime_indices == 0:
        return
    for info in meta.output_info:
        is_input, is_part = (info.output_type == x for x in (OutputType.is_input, OutputType.non_alias))
        if info.base_idx is None or not (is_input or is_part):
            continue
        update = meta.input_info[info.base_idx].mutation_type
        # PyTorch 2.11 returns this input in the place of another's new value, which overwrites that one.
        if is_input and update == MutationType.MUTATED_IN_GRAPH:
            raise _MisplacedOutput
        if is_part and update == MutationType.MUTATED_OUT_GRAPH:  # from `unbind` or `split`
            raise Mistraced(SPLIT_FALLBACK)


def _python_floats(graph: Graph) -> set[int]:
    """Gives the positions of the floats, for which Dynamo makes a new tensor in each call."""
    arguments = (node.meta.get("grapharg") for node in graph.find_nodes(op="placeholder"))
    return {k for k, argument in enumerate(arguments) if getattr(argument, "pass_arg_as_tensor", False)}


def _chain(description: Any) -> list[Any]:
    """Lists a description, then that of which it is a part or a base, and so on."""
    inner = (getattr(description, field, None) for field in ("base", "base_of", "mutated_input"))
    parent = next(filter(None, inner), None)
    return [description, *(_chain(parent) if parent else ())]


def _argument(description: Any) -> object:
    """Gives the argument's position, or the description itself for a parameter that the module holds."""
    origin = _chain(description)[-1]
    return origin.idx if isinstance(origin, descriptors.PlainAOTInput) else origin


def _updated_arguments(graph: Graph) -> set[object]:
    """Some updates are in the graph. Others are outputs, which AOTAutograd copies after the call."""
    root_of = aliases.roots(graph)
    written: set[Node] = {root_of[target] for node in graph.nodes for target in aliases.written_nodes(node)}
    inside = [node.meta.get("desc") for node in written if node.op == "placeholder"]
    outputs = tree_leaves(graph.output_node().meta.get("desc", ()))
    after = [x for x in outputs if any(isinstance(y, descriptors.InputMutationAOTOutput) for y in _chain(x))]
    return set(map(_argument, inside + after))


def _new_values(graph: Graph) -> dict[Node, Node]:
    """Maps the last value of each updated input to that input."""
    inputs = {node.meta.get("desc"): node for node in graph.find_nodes(op="placeholder")}
    end = graph.output_node()
    found = {
        node.all_input_nodes[-1]: node.all_input_nodes[0]
        for node in graph.nodes
        if aliases.overwrites_input(node)
    }
    for node, description in zip(tree_leaves(end.args), tree_leaves(end.meta.get("desc", ())), strict=False):
        if (
            isinstance(description, descriptors.InputMutationAOTOutput)
            and description.mutated_input in inputs
        ):
            found[node] = inputs[description.mutated_input]
    # A view is the new value of an input whose sizes or strides were changed in place.
    root_of = aliases.roots(graph)
    return {value: given for value, given in found.items() if not aliases.is_given(root_of[value])}


def _updates(graph: Graph) -> Updates:
    inputs = (x for node in graph.find_nodes(op="placeholder") for x in _chain(node.meta.get("desc")))
    bases = (descriptors.ViewBaseAOTInput, descriptors.SyntheticBaseAOTInput)
    positions = frozenset(k for k in _updated_arguments(graph) if isinstance(k, int))
    return Updates(positions, any(isinstance(x, bases) for x in inputs))
