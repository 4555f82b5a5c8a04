"""The entry point that `torch.compile(backend="fusewright")` finds."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from . import collector, kernel_files, private, rewrites, stage, streams
from .autograd import output_views
from .cache_key import cache_tag
from .deployment import Deployable
from .guards import (
    Mistraced,
    as_strided,
    guarded,
    lazy_signs,
    leaf_views,
    model_state,
    overlap,
    reshapes,
    view_updates,
)
from .lowering import control_flow, operators
from .lowering.aliases import drop_needless_copies
from .lowering.inputs import home_device, recompute_host_scalars
from .lowering.operators import random
from .options import Options, parse
from .private import (
    aot_cache,
    aot_tracing,
    dispatcher,
    dynamo_guards,
    dynamo_shapes,
    dynamo_streams,
    higher_order,
    joint_graph,
)
from .rewrites import attention_masks, bin_counts, decode_attention, flex_attention, out_arguments, scans

FORWARD_MODE_FALLBACK = "graph under forward-mode differentiation"
STREAM_FALLBACK = "graph with streams and a torch.func transform"
UNTRACEABLE_FALLBACK = "graph that AOTAutograd cannot trace"
_PLAIN_INPUTS = (torch.Tensor, torch.nn.Parameter, torch.SymInt, int)


def compile_graph(
    module: GraphModule,
    example_inputs: Sequence[Any],
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """Compiles one of Dynamo's graphs, and its backward pass when that first runs."""
    settings = parse(mode, options)
    kernel_files.read_cache_artifacts()
    dynamo_shapes.retrace_if_misjudged(module)
    private.note_silent_updates(*private.graphs_in(module))
    backend = functools.partial(_compile, options=settings)
    if not streams.uses_streams(module):
        return backend(module, example_inputs)
    if dynamo_streams.has_transform(module.graph):
        return _in_pytorch(module, STREAM_FALLBACK)
    return streams.in_sections(module, lambda section: dynamo_streams.compile_when_called(section, backend))


def _in_pytorch(module: GraphModule, reason: str) -> Callable[..., Any]:
    if aot_cache.compiles_ahead():
        raise NotImplementedError(f"aot_compile cannot save this function, as it has a {reason}")
    higher_order.restore_checkpoints(module)
    function = streams.in_sections(module, lambda each: each) if reason == STREAM_FALLBACK else module
    return guarded(function, function, {reason: lambda _: True})


@aot_tracing.tracing_alone()
@collector.paused()
def _compile(module: GraphModule, inputs: Sequence[Any], options: Options) -> Callable[..., Any]:
    aot_cache.drop_profiler_marker()
    dynamo_guards.guard_forward_mode()
    dynamo_guards.guard_signs_of_zeros()
    if private.in_forward_mode():  # the tangents would be lost
        return _in_pytorch(module, FORWARD_MODE_FALLBACK)
    if lazy_signs.is_any_updated(module.graph, inputs):
        return _in_pytorch(module, lazy_signs.CONJUGATE_FALLBACK)
    try:
        reshapes.check(module.graph)
        for graph in private.graphs_in(module):
            view_updates.check(graph)
        checks = {as_strided.WINDOW_FALLBACK: as_strided.check_for(module.graph)}
        with aot_cache.caching(cache_tag(module, inputs, options)), stage.collecting() as made:
            wrapped = trace(module, inputs, lambda graph: stage.Pass(graph, options), options)
    except Mistraced as fallback:
        return _in_pytorch(module, str(fallback))
    except Exception as error:
        if aot_cache.compiles_ahead() or not aot_tracing.is_pytorchs_failure(error):
            raise
        return _in_pytorch(module, UNTRACEABLE_FALLBACK)
    first = made.get("inference") or made["forward"]
    if first.calls_pytorch:
        dynamo_guards.guard_library_switches()
    checks[aot_tracing.OVERLAP_FALLBACK] = overlap.check_for(inputs, first.updates, "forward" in made)
    if "forward" in made:
        checks[leaf_views.LEAF_VIEW_FALLBACK] = leaf_views.check_for(inputs, first.updates)
    families = output_views.families_of(module.graph)
    if aot_cache.compiles_ahead():
        return Deployable(wrapped, made, families, checks | {FORWARD_MODE_FALLBACK: _has_tangents})
    run = output_views.linked(families, _streamlined(module, inputs, wrapped, made))
    higher_order.restore_checkpoints(module)
    return guarded(model_state.guarded(run, module, inputs), module, checks)


def _has_tangents(_inputs: Sequence[Any]) -> bool:
    return private.in_forward_mode()


def _streamlined(
    module: GraphModule, inputs: Sequence[Any], wrapped: Callable[..., Any], made: Mapping[str, stage.Pass]
) -> Callable[..., Any]:
    """Gives what AOTAutograd made, less the work that this graph does not need."""
    # The wrappers also take subclasses apart, and check what a custom operator returns.
    is_plain = all(type(x) in _PLAIN_INPUTS for x in inputs) and not aot_cache.has_foreign_operator(module)
    if set(made) != {"inference"} or not is_plain:
        return wrapped
    return made["inference"].unwrapped(len(inputs)) or wrapped


def trace(
    module: GraphModule,
    example_inputs: Sequence[Any],
    compiler: Callable[[GraphModule], Callable[..., Any]],
    options: Options,
) -> Callable[..., Any]:
    """Hands the compiler each ATen graph: decomposed, rewritten and partitioned."""
    scans.replace_associative_scans(module)
    out_arguments.write_through_copies(module)
    table = operators.decompositions() | (random.DECOMPOSITIONS if options.fuse_random else {})

    def rewrite(whole: GraphModule) -> None:
        bin_counts.count_known_bins(whole.graph)
        drop_needless_copies(whole.graph)
        recompute_host_scalars(whole.graph)
        if options.fuse_random:
            random.use_philox(whole.graph, home_device(whole.graph))
        rewrites.apply(whole.graph)

    def finish(graph: GraphModule) -> Callable[..., Any]:
        for body in control_flow.nested_bodies(graph):
            rewrite(body)
        for part in (graph, *control_flow.nested_bodies(graph)):
            flex_attention.hand_to_inductor(part.graph, options.autotune)
        return compiler(graph)

    def attend(dispatch: dispatcher.Dispatch, *args: Any, **kwargs: Any) -> Any:
        result = decode_attention.attend_by_products(dispatch.as_traced, *args, **kwargs)
        if result is NotImplemented:
            result = attention_masks.attend_with_dense_mask(not options.fuse_random, *args, **kwargs)
        return dispatch.as_traced(*args, **kwargs) if result is NotImplemented else result

    with (
        operators.overrides(),
        higher_order.tracing_views_by_strides(),
        joint_graph.saving_no_output(),
        joint_graph.naming_custom_backward(),
        dispatcher.intercepting(torch.ops.aten.scaled_dot_product_attention.default, attend),
    ):
        return aot_tracing.compile_with_autograd(module, example_inputs, table, rewrite, finish)
