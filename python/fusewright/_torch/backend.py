"""The entry point that `torch.compile(backend="fusewright")` finds."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from . import (
    masks,
    operators,
    overlap,
    partition,
    passes,
    private,
    private_autograd,
    private_joint,
    randomness,
    rewrites,
    strided,
    tangents,
    windows,
)
from .aliases import drop_needless_copies
from .inputs import home_device, recompute_host_scalars
from .options import Options, parse
from .warm_start import cache_tag

_PLAIN_INPUTS = (torch.Tensor, torch.nn.Parameter, torch.SymInt, int)


def compile_graph(
    module: GraphModule,
    example_inputs: Sequence[Any],
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """Compiles one of Dynamo's graphs, and its backward pass when that first runs."""
    settings = parse(mode, options)
    private_autograd.drop_profiler_marker()

    def build() -> Callable[..., Any]:
        return overlap.guarded(module, example_inputs, _load_or_trace(module, example_inputs, settings))

    return windows.guarded(module, build)


def _load_or_trace(module: GraphModule, inputs: Sequence[Any], options: Options) -> Callable[..., Any]:
    tag = cache_tag(module, inputs, options)
    with private_autograd.caching(tag), passes.collecting() as made:
        wrapped = trace(module, inputs, lambda graph: passes.Pass(graph, options), options)
    if "backward" in made and made["backward"].zeros is not None:
        return tangents.without_zeros(wrapped)
    # The wrappers also take subclasses apart, and check what a custom operator returns.
    is_plain = all(type(x) in _PLAIN_INPUTS for x in inputs) and not private_autograd.has_foreign_operator(
        module
    )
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
    table = {
        operator: decomposition
        for operator, decomposition in operators.decompositions().items()
        if operator not in randomness.DECOMPOSITIONS
    }
    table |= strided.DECOMPOSITIONS
    if options.fuse_random:
        table |= randomness.DECOMPOSITIONS

    def rewrite(whole: GraphModule) -> None:
        drop_needless_copies(whole.graph)
        recompute_host_scalars(whole.graph)
        if options.fuse_random:
            randomness.use_philox(whole.graph, home_device(whole.graph))
        rewrites.apply(whole.graph)

    attend = functools.partial(masks.attend_with_dense_mask, not options.fuse_random)
    with (
        private_joint.choosing_saved_values(partition.saved_values),
        private_joint.overriding(torch.ops.aten.scaled_dot_product_attention.default, attend),
    ):
        return private.compile_with_autograd(module, example_inputs, table, rewrite, compiler)
