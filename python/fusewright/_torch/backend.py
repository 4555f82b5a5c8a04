"""The entry point that `torch.compile(backend="fusewright")` finds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from torch.fx import GraphModule

from . import operators, overlap, private, randomness, strided, windows
from .aliases import drop_needless_copies
from .compiled import CompiledGraph
from .inputs import home_device, recompute_host_scalars

# The options that each mode stands for.
_MODES: dict[str, dict[str, Any]] = {
    "default": {},
    "max-autotune": {"autotune": True},
    "max-autotune-no-cudagraphs": {"autotune": True},
}


@dataclass(frozen=True)
class Options:
    """What `torch.compile(options=...)` may set."""

    fuse_random: bool = True
    autotune: bool = False
    batch_invariant: bool = False


def compile_graph(
    module: GraphModule,
    example_inputs: Sequence[Any],
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """Compiles one of Dynamo's graphs, and its backward pass when that first runs."""
    if mode is not None and mode not in _MODES:
        raise ValueError(f"mode must be one of {', '.join(map(repr, _MODES))}, but is {mode!r}")
    settings = _parse({**_MODES[mode or "default"], **(options or {})})

    def compiler(graph: GraphModule) -> Callable[..., Any]:
        return CompiledGraph(
            graph, autotune=settings.autotune, batch_invariant=settings.batch_invariant
        ).boxed()

    def build() -> Callable[..., Any]:
        return overlap.guarded(module, example_inputs, trace(module, example_inputs, compiler, settings))

    return windows.guarded(module, build)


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

    return private.compile_with_autograd(module, example_inputs, table, rewrite, compiler)


def _parse(options: Mapping[str, Any]) -> Options:
    known = {field.name: type(field.default) for field in fields(Options)}
    for name, value in options.items():
        if name not in known:
            raise ValueError(f"an option must be one of {', '.join(map(repr, known))}, but is {name!r}")
        if type(value) is not known[name]:
            raise TypeError(f"option {name!r} must be a {known[name].__name__}, but is {value!r}")
    return Options(**options)
