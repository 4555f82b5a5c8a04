"""One pass of one of Dynamo's graphs, as AOTAutograd calls it and as its cache stores it."""

import contextlib
import contextvars
import copy
from collections.abc import Callable, Collection, Iterator
from typing import Any

import torch
from torch.fx import GraphModule, Node

from . import collector
from .autograd.missing_tangents import Missing, Pruned, Tangents, prune
from .cuda_graphs.capturability import obstacle_in
from .cuda_graphs.replayer import Ends, Replayer
from .lowering.compiled import CompiledGraph
from .lowering.inputs import home_device, is_reachable
from .lowering.sections import SectionedGraph, compile_module
from .options import Options
from .private import autograd_function, cuda
from .private.aot_cache import OutputCode, Stage, has_foreign_hooks, outside_autograd, stage_of
from .private.cuda import Boxed
from .private.pickling import freeze, thaw

_collected: contextvars.ContextVar[dict[str, "Pass"]] = contextvars.ContextVar("passes")


@contextlib.contextmanager
def collecting() -> Iterator[dict[str, "Pass"]]:
    """Gives, by the name of its stage, each pass that is compiled or loaded meanwhile."""
    passes: dict[str, Pass] = {}
    token = _collected.set(passes)
    try:
        yield passes
    finally:
        _collected.reset(token)
    if "backward" in passes:
        passes["backward"].adapt_function()


class Pass(OutputCode):
    """A backward pass is translated when it first runs, and any other at once."""

    _run: Boxed | None
    _forward: "Pass | None"
    _donated: tuple[int, ...]
    _kept: Collection[int]  # the outputs that no variant leaves out

    def __init__(self, module: GraphModule, options: Options) -> None:
        self._start(module, stage_of(module), options)

    def __call__(self, inputs: Any) -> Any:
        """Runs the graph, and empties the list."""
        if self._tangents is not None and (missing := self._tangents.fill(inputs)):
            return self._without(missing)(inputs)
        if self._stage.name == "forward" and has_foreign_hooks():
            self._expose_activations()
        if self._donated and self._forward is not None and self._forward._are_activations_exposed:
            self._donated, self._run = (), None
        return (self._run or self._translate())(inputs)

    @property
    def calls_pytorch(self) -> bool:
        """Whether a forward or inference pass leaves any operator to PyTorch."""
        return bool(self._graph.fallbacks)

    def fusions(self) -> list[CompiledGraph]:
        """Translates it, if need be."""
        if self._run is None:
            self._translate()
        return self._graph.fusions

    def adapt_function(self) -> None:
        """Has autograd tell a backward pass which gradients are missing, where the pass can do without."""
        tangents = self._tangents
        places = tangents.places if tangents and all(map(is_reachable, tangents.metas.values())) else []
        self._kept = autograd_function.adapt(self, places)

    def pruned_for(self, missing: Missing) -> Pruned | None:
        """See `autograd_function.BackwardPass`."""
        return self._without(missing)._pruned

    def portable_for(self, missing: Missing) -> GraphModule | None:
        """See `autograd_function.BackwardPass`."""
        pruned = prune(self._module, missing, self._kept, portable=True)
        return None if pruned is None else pruned.module

    def prepare_for_serialization(self) -> None:
        """AOTAutograd's cache calls this on a copy, and then pickles that."""
        self.__dict__ = {"_saved": (freeze(self._module), self._stage, self._options)}

    def post_compile(self, *_: Any, **__: Any) -> None:
        """AOTAutograd calls this on what it has loaded, perhaps in another process."""
        frozen, stage, options = vars(self).pop("_saved")
        self._start(thaw(frozen), stage, options)

    def set_triton_bundle(self, triton_bundle: Any) -> None:
        """There is none."""

    def unwrapped(self, input_count: int) -> Callable[..., Any] | None:
        """Gives a function of Dynamo's inputs that skips AOTAutograd's wrappers, if they would do little."""
        versioned, run = self._stage.versioned, self._run
        if versioned is None or run is None or input_count != len(self._placeholders()):
            return None
        if (
            isinstance(self._graph, SectionedGraph)
            or versioned
            or self._graph.calls_pytorch
            or self._replayer
        ):
            return outside_autograd(run, versioned)
        return self._graph.unboxed()

    def _start(self, module: GraphModule, stage: Stage, options: Options) -> None:
        super().__init__()
        self._boxed_call = True
        self._module, self._stage, self._options = module, stage, options
        self.updates = stage.updates  # how a forward or inference pass changes its arguments
        self._run = None
        self._donated = self._stage.donated
        # Read now, since a backward pass is translated later.
        self._deterministic = torch.are_deterministic_algorithms_enabled()
        self._are_activations_exposed = False
        self._replayer: Replayer | None = None
        passes = _collected.get({})
        passes[self._stage.name] = self
        self._forward = passes.get("forward") if self._stage.name == "backward" else None
        self._tangents = Tangents(module.graph) if stage.name == "backward" else None
        self._variants: dict[Missing, Pass | None] = {(): None}
        self._pruned: Pruned | None = None  # in a variant
        self._kept = ()
        if self._stage.name != "backward":
            self._translate()

    def _without(self, missing: Missing) -> "Pass":
        """Gives the backward pass to run where these gradients are missing."""
        if missing not in self._variants:
            variant = None
            if (pruned := prune(self._module, missing, self._kept, portable=False)) is not None:
                variant = copy.copy(self)
                variant._module, variant._pruned, variant._run = pruned.module, pruned, None
            self._variants[missing] = variant
        return self._variants[missing] or self

    def _expose_activations(self) -> None:
        """A hook may hand an activation to another stream, of which only PyTorch's allocator hears.

        From now on the memory of activations goes back to that allocator before anything overwrites it.
        """
        self._are_activations_exposed = True
        if self._replayer is not None:
            self._replayer.stop("saved-tensor hooks see its activations")

    @collector.paused()
    def _translate(self) -> Boxed:
        self._graph = compile_module(
            self._module,
            role=f"{self._stage.name} pass",
            deterministic=self._deterministic,
            donated=self._donated,
            autotune=self._options.autotune,
            batch_invariant=self._options.batch_invariant,
        )
        self._run = self._graph.boxed(self._replaying if self._options.cuda_graphs else None)
        return self._run

    def _replaying(self, execute: Boxed) -> Boxed:
        graph, device = self._module.graph, home_device(self._module.graph)
        gpu = cuda.gpu_for(device)
        if gpu is None:
            return execute
        returned: Any = graph.output_node().args[0]
        ends = Ends(
            input_names=[node.name for node in self._placeholders()],
            output_names=[node.name if isinstance(node, Node) else None for node in returned],
            resident=frozenset((*self._stage.static_inputs, *self._graph.written_inputs)),
            first_saved=self._stage.first_saved,
            calls_libraries=bool(self._graph.fallbacks),
        )
        obstacle = obstacle_in(graph, device, self._graph.fallbacks)
        forward = None if self._forward is None else self._forward._replayer
        self._replayer = Replayer(execute, gpu, ends, obstacle, forward)
        return self._replayer

    def _placeholders(self) -> list[Node]:
        return list(self._module.graph.find_nodes(op="placeholder"))
